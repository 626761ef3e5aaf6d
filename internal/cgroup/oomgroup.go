package cgroup

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
)

// systemd clears a scope's memory.oom.group at each reload, unless the scope
// was made with the property OOMPolicy, which older versions lack.
const (
	oomGroupFile = "memory.oom.group"
	probeTimeout = 5 * time.Second
)

// ScopesTakeOOMPolicy asks systemd, as distributions backport the property.
// One that lacks it refuses to make a scope that names it.
func ScopesTakeOOMPolicy(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return false
	}
	defer conn.Close()
	_, err = conn.GetUnitTypePropertyContext(ctx, "init.scope", "Scope", "OOMPolicy")
	return err == nil
}

// RestoreOOMGroup writes that one setting again, if unified has it. It costs
// one write, and so may be repeated, unlike ApplyLimits.
func (h *Host) RestoreOOMGroup(path string, unified map[string]string) error {
	value, asked := unified[oomGroupFile]
	if !asked || !h.V2() {
		return nil
	}
	if err := writeFile(filepath.Join(h.unifiedDir(path), oomGroupFile), value); err != nil {
		return fmt.Errorf("restore %s: %w", oomGroupFile, err)
	}
	return nil
}
