// Package setup installs dockshim on a node, and takes that back.
//
// A plan is the difference between the node as it is and as it should be. So a second run finds nothing to do,
// and one that was killed finds the rest. Each change is recorded before it is made, for Undo.
package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dockshim/dockshim/internal/admin/doctor"
	"github.com/dockshim/dockshim/internal/docker"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	// DefaultSocket is that of dockshim.socket.
	DefaultSocket = "/run/dockshim.sock"
	// CRIDockerdSocket is where installers expect cri-dockerd.
	CRIDockerdSocket = "/var/run/cri-dockerd.sock"
	// ConfigFile holds the daemon's settings.
	ConfigFile = "/etc/dockshim/config.yaml"
)

// Options say what the node should become.
type Options struct {
	// Daemon holds the settings that the daemon will have.
	Daemon doctor.Config
	Engine *docker.Client
	// Settings go into ConfigFile. Each value is JSON.
	Settings map[string]string
	// Socket is the one that the operator has asked for, if any.
	Socket string
	// CRIDockerd is the service of that name, if the node has one.
	CRIDockerd *Service
	Out        io.Writer
}

// step is one change to the node.
type step struct {
	title   string
	details []string
	// foreign means that it changes another program's files or settings.
	foreign bool
	do      func(context.Context) error
}

// Plan is what remains to be done.
type Plan struct {
	options Options
	journal *Journal
	systemd *Systemd // Nil where it doesn't run.
	docker  *docker.Daemon
	kubelet kubelet

	program string // Where dockshim is, or will be.
	socket  string // Where the kubelet will find it.
	steps   []step
	notes   []string // What is left undone, and why.
}

// NewPlan looks at the node, and changes nothing.
func NewPlan(ctx context.Context, journal *Journal, systemd *Systemd, options Options) (p *Plan, err error) {
	p = &Plan{options: options, journal: journal, systemd: systemd, kubelet: findKubelet()}
	if p.docker, err = options.Engine.Connect(ctx); err != nil {
		return nil, fmt.Errorf("setup needs a running Docker, 20.10 or later: %w", err)
	}
	for _, plan := range []func(context.Context) error{
		p.chooseSocket, p.planPrograms, p.planConfig, p.planDocker, p.planCrictl, p.planImages, p.planService,
	} {
		if err := plan(ctx); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// ChangesOthersFiles reports whether the operator must agree first.
func (p *Plan) ChangesOthersFiles() bool {
	return slices.ContainsFunc(p.steps, func(s step) bool { return s.foreign })
}

// Print shows the plan.
func (p *Plan) Print() {
	if len(p.steps) == 0 {
		p.say("Nothing to change.")
	} else {
		p.say("The plan:")
	}
	for i, s := range p.steps {
		p.say("%3d. %s", i+1, strings.Join(append([]string{s.title}, s.details...), "\n       "))
	}
	for _, note := range p.notes {
		p.say("Note: %s.", note)
	}
}

func (p *Plan) say(format string, args ...any) { fmt.Fprintf(p.options.Out, format+"\n", args...) }

// Apply takes the steps, and then prints doctor's verdict and what the kubelet needs.
func (p *Plan) Apply(ctx context.Context) error {
	if err := p.takeSteps(ctx); err != nil {
		return err
	}
	findings, err := p.diagnose(ctx)
	if err != nil {
		return err
	}
	p.say("\n%s", doctor.Table(findings))
	if err := p.judge(findings); err != nil {
		return fmt.Errorf("dockshim is installed, but %w", err)
	}
	p.advise(findings)
	return nil
}

func (p *Plan) takeSteps(ctx context.Context) error {
	if len(p.steps) == 0 {
		return nil
	}
	if err := p.journal.update(func(r *pb.SetupRecord) { r.Unfinished = true }); err != nil {
		return err
	}
	for i, s := range p.steps {
		p.say("[%d/%d] %s", i+1, len(p.steps), s.title)
		err := context.Cause(ctx)
		if err == nil {
			err = s.do(ctx)
		}
		if err == nil {
			continue
		} else if p.journal.MidSwap() {
			return p.putBack(ctx, err)
		}
		return errors.Join(err, errors.New("once that is fixed, run setup again"))
	}
	return p.journal.update(func(r *pb.SetupRecord) { r.Unfinished = false })
}
