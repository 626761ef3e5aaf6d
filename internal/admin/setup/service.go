package setup

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/dockshim/dockshim/internal/host/proc"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	serviceUnit, socketUnit = "dockshim.service", "dockshim.socket"
	adminUnitDir            = "/etc/systemd/system"
)

// standsIn reports whether dockshim already runs in cri-dockerd's place, under an installer's units.
func (p *Plan) standsIn() bool { return p.options.CRIDockerd != nil && p.options.CRIDockerd.IsDockshim }

// chooseSocket keeps the one that the kubelet already knows.
func (p *Plan) chooseSocket(ctx context.Context) (err error) {
	known := p.journal.record.GetSwap().GetSocket()
	if p.options.CRIDockerd != nil {
		known = p.options.CRIDockerd.socket
	}
	if known != "" && p.options.Socket != "" && !sameSocket(known, p.options.Socket) {
		return fmt.Errorf("the kubelet knows cri-dockerd's socket, %s, so dockshim must take that: leave out --container-runtime-endpoint", known)
	}
	var listening unit
	if p.systemd != nil {
		listening, err = p.systemd.describe(ctx, socketUnit)
	}
	if sameSocket(p.kubelet.endpoint, CRIDockerdSocket) { // cri-dockerd has been stopped by hand, or removed.
		listening.path = CRIDockerdSocket
	}
	p.socket = cmp.Or(known, p.options.Socket, listening.path, DefaultSocket)
	if p.systemd != nil && strings.ContainsAny(p.socket, "%\\\n") {
		return fmt.Errorf("systemd would read the socket's path, %q, as something else", p.socket)
	}
	return err
}

// socketDropIn moves dockshim.socket, and leaves a link at its usual path.
func (p *Plan) socketDropIn() ownFile {
	text := "# From dockshim setup. dockshim reset removes it.\n[Socket]\nListenStream=\nListenStream=" + p.socket + "\n"
	if !sameSocket(p.socket, DefaultSocket) {
		text += "Symlinks=" + DefaultSocket + "\nRemoveOnStop=yes\n"
	}
	return ownFile{adminUnitDir + "/" + socketUnit + ".d/setup.conf", []byte(text), 0o644}
}

func (p *Plan) planService(ctx context.Context) error {
	switch {
	case p.systemd == nil:
		return nil
	case p.standsIn():
		return p.planRestartOfStandIn(ctx)
	case p.options.CRIDockerd != nil, p.journal.MidSwap():
		return p.planSwap(ctx)
	}
	service, err := p.systemd.describe(ctx, serviceUnit)
	if err != nil {
		return err
	}
	socket, err := p.systemd.describe(ctx, socketUnit)
	if err != nil {
		return err
	}
	s := step{title: "Enable and start " + socketUnit + " and " + serviceUnit}
	var dropIns []ownFile
	if !sameSocket(cmp.Or(socket.path, DefaultSocket), p.socket) {
		dropIns = append(dropIns, p.socketDropIn())
		s.details = []string{"at " + p.socket + ", by " + dropIns[0].path}
	}
	if service.active {
		s.title = "Restart " + serviceUnit + ", which no pod notices"
	}
	s.do = func(ctx context.Context) error { return p.restart(ctx, dropIns...) }
	if !service.enabled || !socket.enabled || !socket.active || len(dropIns) > 0 || p.isOutdated(service) {
		p.steps = append(p.steps, s)
	}
	return nil
}

// isOutdated reports whether a service has yet to start with what this or an earlier run has changed.
func (p *Plan) isOutdated(service unit) bool {
	return len(p.steps) > 0 || p.journal.record.GetUnfinished() || !service.active || !proc.SameFile(proc.Path(service.mainPID, "exe"), p.program)
}

func (p *Plan) restart(ctx context.Context, dropIns ...ownFile) error {
	if err := p.launch(ctx, dropIns...); err != nil {
		return err
	}
	return p.systemd.enable(ctx, socketUnit, serviceUnit)
}

// launch starts dockshim anew. The socket stays open unless it moves, so that the kubelet's calls only wait.
func (p *Plan) launch(ctx context.Context, dropIns ...ownFile) error {
	if err := p.journal.update(func(r *pb.SetupRecord) { r.StartedUnits = true }); err != nil {
		return err
	}
	if len(dropIns) > 0 {
		if err := p.systemd.stop(ctx, socketUnit, serviceUnit); err != nil {
			return err
		} else if err := p.journal.write(dropIns...); err != nil {
			return err
		}
	}
	if err := p.systemd.reload(ctx); err != nil {
		return err
	} else if err := p.systemd.start(ctx, socketUnit); err != nil {
		return err
	}
	return p.systemd.restart(ctx, serviceUnit)
}

func (p *Plan) planRestartOfStandIn(ctx context.Context) error {
	name := p.options.CRIDockerd.unit
	service, err := p.systemd.describe(ctx, name)
	if err == nil && p.isOutdated(service) {
		p.steps = append(p.steps, step{title: "Restart " + name + ", which runs dockshim", do: func(ctx context.Context) error { return p.systemd.restart(ctx, name) }})
	}
	return err
}
