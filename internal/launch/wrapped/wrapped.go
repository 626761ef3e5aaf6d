// Package wrapped runs a container under containerd's own shim, with the wrapper between that and runc.
//
// It serves Docker 20.10, which can't name a shim of ours. The wrapper applies the edits, and gives the container's
// stdio to the pod's monitor. So most is as in package monitored, but only Docker knows the exit code.
//
// It also serves the containers of release fa87c66, on any Docker. Their logs are copied from Docker's files.
package wrapped

import (
	"context"
	"errors"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/logcopy"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/launch/monitored"
	"github.com/dockshim/dockshim/internal/launch/plain"
)

// logTimeout is how long an exit is held back for a monitor that doesn't answer.
const logTimeout = 15 * time.Second

// Launcher implements container.Launcher.
type Launcher struct {
	monitored *monitored.Launcher
	plain     *plain.Launcher
	logs      *logcopy.Logs
}

// New returns a Launcher.
func New(monitored *monitored.Launcher, plain *plain.Launcher, logs *logcopy.Logs) *Launcher {
	return &Launcher{monitored, plain, logs}
}

// Plan is as for any container with edits.
func (l *Launcher) Plan(p *pod.Pod, in translate.ContainerInput) (translate.Spec, error) {
	return l.monitored.Plan(p, in)
}

// AddCDIDevices is as for any container with edits.
func (l *Launcher) AddCDIDevices(a *translate.Adjustment, names []string) error {
	return l.monitored.AddCDIDevices(a, names)
}

// Adjust is as for any container with edits.
func (l *Launcher) Adjust(spec translate.Spec, a translate.Adjustment) (translate.Spec, error) {
	return l.monitored.Adjust(spec, a)
}

// Prepare is as for any container with edits.
func (l *Launcher) Prepare(c *container.Container, p *pod.Pod, spec translate.Spec) error {
	return l.monitored.Prepare(c, p, spec)
}

// Start begins the copy of a log that needs one.
func (l *Launcher) Start(ctx context.Context, c *container.Container, start container.Start) error {
	if l.isCopied(c) {
		if err := l.logs.Follow(c.Object()); err != nil {
			return err
		}
	}
	return l.monitored.Start(ctx, c, start)
}

// Inspect is as for any container with edits.
func (l *Launcher) Inspect(ctx context.Context, c *container.Container, p *pod.Pod) (*translate.ProcessDetails, error) {
	return l.monitored.Inspect(ctx, c, p)
}

// ExecSync goes to the monitor, which need not be a container's parent to run a command in it.
func (l *Launcher) ExecSync(ctx context.Context, c *container.Container, command container.Command) (*runtimeapi.ExecSyncResponse, error) {
	return l.monitored.ExecSync(ctx, c, command)
}

// Exec goes to the monitor too.
func (l *Launcher) Exec(ctx context.Context, c *container.Container, args []string, client container.Client) (int, error) {
	return l.monitored.Exec(ctx, c, args, client)
}

// Attach goes to whoever has the container's stdio.
func (l *Launcher) Attach(ctx context.Context, c *container.Container, client container.Client) error {
	return l.stdioOwner(c).Attach(ctx, c, client)
}

// Update is as for any container with edits.
func (l *Launcher) Update(ctx context.Context, c *container.Container, limits translate.Limits) error {
	return l.monitored.Update(ctx, c, limits)
}

// ReopenLog goes to whoever has the container's stdio.
func (l *Launcher) ReopenLog(ctx context.Context, c *container.Container) error {
	return l.stdioOwner(c).ReopenLog(ctx, c)
}

// Signal asks Docker.
func (l *Launcher) Signal(ctx context.Context, c *container.Container, name string) error {
	return l.plain.Signal(ctx, c, name)
}

// Follow waits for the log at an exit, of which the monitor would not otherwise know.
func (l *Launcher) Follow(before, after *container.Container) (err error) {
	switch {
	case after == nil || l.isCopied(after):
		err = l.plain.Follow(before, after)
	case after.Exited() && (before == nil || !before.Exited()):
		ctx, cancel := context.WithTimeout(context.Background(), logTimeout)
		defer cancel()
		err = l.monitored.FinishLog(ctx, after)
	}
	return errors.Join(err, l.monitored.Follow(before, after))
}

func (l *Launcher) stdioOwner(c *container.Container) container.Launcher {
	if l.isCopied(c) {
		return l.plain
	}
	return l.monitored
}

// isCopied goes by the copier's own record if the edits are gone, as after a reboot.
func (l *Launcher) isCopied(c *container.Container) bool {
	if edits := l.monitored.Edits(c.ID); edits != nil {
		return edits.Monitor == nil
	}
	return l.logs.Knows(c.ID)
}
