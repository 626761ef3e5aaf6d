package setup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dockshim/dockshim/internal/admin/takeover"
	"github.com/dockshim/dockshim/internal/host/proc"
)

// Service is a systemd service that runs a program called cri-dockerd.
type Service struct {
	// Flags are those of its command line.
	Flags []string
	// IsDockshim means that the program is dockshim, under that name.
	IsDockshim bool

	unit, program, socket string
	socketUnits           []string
}

// FindCRIDockerd returns the service that runs cri-dockerd on the Docker at an endpoint, or one that is set to start it. Without one it returns nil.
func FindCRIDockerd(ctx context.Context, systemd *Systemd, journal *Journal, dockerEndpoint string) (*Service, error) {
	if err := takeover.CheckK3s(); err != nil {
		return nil, err
	}
	if pid := takeover.Running(dockerEndpoint); pid != 0 {
		return serviceOf(ctx, systemd, pid)
	} else if systemd == nil || journal.record.GetSwap() != nil {
		return nil, nil
	}
	for _, name := range []string{"cri-docker.service", "cri-dockerd.service"} {
		if service, err := wantedService(ctx, systemd, name); service != nil || err != nil {
			return service, err
		}
	}
	return nil, nil
}

func serviceOf(ctx context.Context, systemd *Systemd, pid int) (*Service, error) {
	if systemd != nil {
		name, err := systemd.conn.GetUnitNameByPID(ctx, uint32(pid))
		if err != nil {
			return nil, fmt.Errorf("ask systemd for the unit of cri-dockerd, process %d: %w", pid, err)
		} else if u, err := systemd.describe(ctx, name); err != nil {
			return nil, err
		} else if u.mainPID == pid {
			return describeService(ctx, systemd, name, u)
		}
	}
	return nil, fmt.Errorf("cri-dockerd runs as process %d, and not as a systemd service, so setup could not put it back: "+
		"stop it, and give setup its flags", pid)
}

// wantedService passes over one that is only installed.
func wantedService(ctx context.Context, systemd *Systemd, name string) (*Service, error) {
	u, err := systemd.describe(ctx, name)
	if err != nil || len(u.command) == 0 {
		return nil, err
	}
	wanted := u.active || u.enabled
	for _, socket := range u.sockets {
		listening, err := systemd.describe(ctx, socket)
		if err != nil {
			return nil, err
		}
		wanted = wanted || listening.active || listening.enabled
	}
	if !wanted {
		return nil, nil
	}
	return describeService(ctx, systemd, name, u)
}

func describeService(ctx context.Context, systemd *Systemd, name string, u unit) (*Service, error) {
	args := proc.Args(u.command)
	if u.mainPID != 0 { // Its unit may have variables, or may have changed since.
		args = proc.ArgsOf(u.mainPID)
	} else if slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, "$") }) {
		return nil, fmt.Errorf("start %s first, as its flags come from variables", name)
	}
	s := &Service{Flags: args[1:], unit: name, program: u.command[0], socketUnits: u.sockets, IsDockshim: takeover.IsDockshim(u.command[0])}
	s.socket = strings.TrimPrefix(cmp.Or(args.Flag("container-runtime-endpoint"), CRIDockerdSocket), "unix://")
	if strings.HasPrefix(s.socket, "fd://") && len(u.sockets) > 0 {
		listening, err := systemd.describe(ctx, u.sockets[0])
		if err != nil {
			return nil, err
		}
		s.socket = listening.path
	}
	if !strings.HasPrefix(s.socket, "/") {
		return nil, fmt.Errorf("%s listens on %q, and dockshim serves only a unix socket", name, s.socket)
	}
	return s, nil
}
