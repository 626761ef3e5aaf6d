package setup

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"

	"github.com/dockshim/dockshim/internal/host/cgroup"
)

// jobTimeout bounds a start or a stop, for which cri-dockerd's units set no limit.
const jobTimeout = 3 * time.Minute

// Systemd is a connection to it.
type Systemd struct{ conn *dbus.Conn }

// ConnectSystemd returns nil where systemd doesn't run.
func ConnectSystemd(ctx context.Context) (*Systemd, error) {
	if !cgroup.SystemdRuns() {
		return nil, nil
	}
	conn, err := dbus.NewWithContext(context.WithoutCancel(ctx)) // An interrupted swap still needs it.
	if err != nil {
		return nil, fmt.Errorf("connect to systemd: %w", err)
	}
	return &Systemd{conn}, nil
}

// unit is what systemd says of one. It is the zero value for a unit that doesn't exist.
type unit struct {
	active, enabled bool
	// Of a service:
	command []string // Its first word is the program's path.
	mainPID int
	sockets []string // The socket units that start it.
	// Of a socket:
	path string
}

func (s *Systemd) describe(ctx context.Context, name string) (u unit, _ error) {
	properties, err := s.conn.GetAllPropertiesContext(ctx, name)
	if err != nil {
		return u, fmt.Errorf("ask systemd about %s: %w", name, err)
	} else if properties["LoadState"] != "loaded" {
		return u, nil
	}
	u.active, u.enabled = properties["ActiveState"] == "active", properties["UnitFileState"] == "enabled"
	if pid, isService := properties["MainPID"].(uint32); isService {
		u.mainPID = int(pid)
	}
	triggers, _ := properties["TriggeredBy"].([]string)
	for _, trigger := range triggers {
		if strings.HasSuffix(trigger, ".socket") {
			u.sockets = append(u.sockets, trigger)
		}
	}
	// Both are lists of D-Bus structures, which the library leaves untyped.
	if commands, _ := properties["ExecStart"].([][]any); len(commands) > 0 {
		var program string
		if godbus.Store(commands[0][:2], &program, &u.command) == nil && len(u.command) > 0 {
			u.command[0] = program
		}
	}
	if listens, _ := properties["Listen"].([][]any); len(listens) > 0 {
		u.path, _ = listens[0][1].(string)
	}
	return u, nil
}

func (s *Systemd) reload(ctx context.Context) error { return s.conn.ReloadContext(ctx) }

func (s *Systemd) start(ctx context.Context, name string) error {
	return s.activate(ctx, s.conn.StartUnitContext, name)
}

// startInstalled passes over the units of a package that has been removed.
func (s *Systemd) startInstalled(ctx context.Context, units []string) error {
	for _, name := range units {
		if err := s.start(ctx, name); err != nil && !isNoSuchUnit(err) {
			return err
		}
	}
	return nil
}

func isNoSuchUnit(err error) bool {
	refusal, _ := errors.AsType[godbus.Error](err)
	return refusal.Name == "org.freedesktop.systemd1.NoSuchUnit"
}

func (s *Systemd) restart(ctx context.Context, name string) error {
	return s.activate(ctx, s.conn.RestartUnitContext, name)
}

func (s *Systemd) activate(ctx context.Context, job enqueue, name string) error {
	_ = s.conn.ResetFailedUnitContext(ctx, name) // Its earlier starts may have used up its limit.
	if err := runJob(ctx, job, name, "replace"); err != nil {
		return fmt.Errorf("start %s: %w%s", name, err, s.lastWords(ctx, name))
	}
	return nil
}

// stop leaves the units that require these running: the kubelet may be one.
func (s *Systemd) stop(ctx context.Context, units ...string) error {
	for _, name := range units {
		if err := runJob(ctx, s.conn.StopUnitContext, name, "ignore-dependencies"); err != nil && !isNoSuchUnit(err) {
			return fmt.Errorf("stop %s: %w", name, err)
		}
	}
	return nil
}

// enqueue is one of the library's methods that give systemd a job.
type enqueue func(ctx context.Context, name, mode string, ended chan<- string) (int, error)

func runJob(ctx context.Context, job enqueue, name, mode string) error {
	ctx, cancel := context.WithTimeout(ctx, jobTimeout)
	defer cancel()
	ended := make(chan string, 1)
	if _, err := job(ctx, name, mode, ended); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case result := <-ended:
		if result != "done" {
			return errors.New(result)
		}
		return nil
	}
}

// lastWords quotes the end of what a service's latest process printed.
func (s *Systemd) lastWords(ctx context.Context, name string) string {
	const lines = 3
	invocation, err := s.conn.GetUnitPropertyContext(ctx, name, "InvocationID")
	if err != nil {
		return ""
	}
	_ = exec.CommandContext(ctx, "journalctl", "--sync").Run()
	log, _ := exec.CommandContext(ctx, "journalctl", "--quiet", "--output=cat", "--lines="+strconv.Itoa(lines),
		fmt.Sprintf("_SYSTEMD_INVOCATION_ID=%x", invocation.Value.Value())).Output()
	return strings.TrimRight("\n"+string(log), "\n")
}

func (s *Systemd) enable(ctx context.Context, units ...string) error {
	if _, _, err := s.conn.EnableUnitFilesContext(ctx, units, false, true); err != nil {
		return fmt.Errorf("enable %q: %w", units, err)
	}
	return s.reload(ctx)
}

// disable takes units whose files are gone, too.
func (s *Systemd) disable(ctx context.Context, units ...string) error {
	for _, name := range units {
		if u, err := s.describe(ctx, name); err != nil {
			return err
		} else if !u.enabled {
			continue
		} else if _, err := s.conn.DisableUnitFilesContext(ctx, []string{name}, false); err != nil {
			return fmt.Errorf("disable %s: %w", name, err)
		}
	}
	return nil
}
