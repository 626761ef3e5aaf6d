package cgroup

import (
	"context"
	"fmt"
	"math"
	"path"
	"strings"

	"github.com/containerd/errdefs"
	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// SystemdRuns reports whether systemd is this machine's init.
func SystemdRuns() bool { return exists("/run/systemd/system") }

// scopeName names our scope in a slice. Unit names are global, so it holds the slice's.
func scopeName(slice string) string {
	return "dockshim-" + strings.TrimSuffix(slice, ".slice") + ".scope"
}

// prepareUnit returns the running unit that owns the cgroup, or "" if none
// does. It starts our own scope, around pid, but no other unit.
func (p *DaemonCgroup) prepareUnit(ctx context.Context, pid int) (string, error) {
	unit := path.Base(p.path)
	kind, isUnit := map[string]string{".service": "Service", ".scope": "Scope"}[path.Ext(unit)]
	if !isUnit {
		return "", nil
	}
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return "", fmt.Errorf("connect to systemd: %w", err)
	}
	defer conn.Close()
	properties, err := conn.GetUnitTypePropertiesContext(ctx, unit, kind)
	if err != nil {
		return "", fmt.Errorf("ask systemd about %s: %w", unit, err)
	}
	slice, _ := properties["Slice"].(string) // empty for a unit that does not exist
	switch {
	case properties["ControlGroup"] == p.host.hidden+p.path:
		return unit, nil
	case p.scope != "":
		return unit, p.startScope(ctx, conn, pid)
	case slice != "" && ParentPath(Systemd, slice) == path.Dir(p.path):
		return "", fmt.Errorf("cannot join %s, which is not running: %w", unit, errdefs.ErrUnavailable)
	}
	return "", nil
}

func (p *DaemonCgroup) startScope(ctx context.Context, conn *systemd.Conn, pid int) error {
	unit := path.Base(p.path)
	done := make(chan string, 1)
	_, err := conn.StartTransientUnitContext(ctx, unit, "fail", []systemd.Property{
		memoryAccounting,
		systemd.PropDescription(p.scope),
		systemd.PropSlice(path.Base(path.Dir(p.path))),
		systemd.PropPids(uint32(pid)),
		// Stopping a scope kills its members, so at shutdown Docker must stop first.
		systemd.PropBefore("docker.service", "containerd.service"),
		property("Delegate", true),
		// The default is a few thousand threads, which the shims of a full node pass.
		property("TasksMax", uint64(math.MaxUint64)),
		// A failed scope would keep its name from the next one.
		property("CollectMode", "inactive-or-failed"),
	}, done)
	if err != nil {
		return fmt.Errorf("start %s: %w", unit, err)
	}
	select {
	case <-ctx.Done():
		return fmt.Errorf("start %s: %w", unit, ctx.Err())
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("start %s: systemd says %q", unit, result)
		}
		return nil
	}
}

var memoryAccounting = property("MemoryAccounting", true)

func property[T bool | string | uint64](name string, value T) systemd.Property {
	return systemd.Property{Name: name, Value: dbus.MakeVariant(value)}
}

// setUnitProperties sets them until the next boot.
func setUnitProperties(ctx context.Context, unit string, properties ...systemd.Property) error {
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return fmt.Errorf("connect to systemd: %w", err)
	}
	defer conn.Close()
	return conn.SetUnitPropertiesContext(ctx, unit, true, properties...)
}
