package cgroup

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/opencontainers/cgroups"
	runcsystemd "github.com/opencontainers/cgroups/systemd"
)

// When systemd reloads, it rewrites a scope's files from the scope's properties, and so undoes a plain
// write. But setting a property also rebuilds the scope's device filter, which takes away the GPUs that
// NVIDIA's hook granted. So what a kubelet sends is given to systemd when the scope is made, and
// RestoreLimits makes up for the Dockers that cannot pass it on.

const askTimeout = 5 * time.Second

// ScopesTakeOOMPolicy reports whether a scope can be made with the property OOMPolicy, without which
// systemd resets memory.oom.group. It asks systemd, as distributions backport the property.
func ScopesTakeOOMPolicy(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return false
	}
	defer conn.Close()
	_, err = conn.GetUnitTypePropertyContext(ctx, "init.scope", "Scope", "OOMPolicy")
	return err == nil
}

// RestoreLimits writes again those of a kubelet's settings that a reload of systemd has reset. It leaves
// any other value alone, and is cheap enough to repeat. A container that has exited is no error.
func (h *Host) RestoreLimits(path string, unified map[string]string) error {
	var errs []error
	for key, value := range unified {
		known, resettable := kubeletFiles[key]
		if !resettable || value == known.reset || !h.V2() {
			continue
		}
		file := filepath.Join(h.unifiedDir(path), key)
		if have, _ := ReadFile(file, nil); strings.TrimSpace(string(have)) == known.reset {
			errs = append(errs, writeFile(file, value))
		}
	}
	return h.unlessExited(path, errors.Join(errs...))
}

// tellSystemd sets the properties of a container's scope that stand for these files, as runc would.
func (h *Host) tellSystemd(ctx context.Context, path string, unified map[string]string) error {
	scope := filepath.Base(path)
	prefix, id, _ := strings.Cut(strings.TrimSuffix(scope, ".scope"), "-")
	manager, err := runcsystemd.NewUnifiedManager(&cgroups.Cgroup{ScopePrefix: prefix, Name: id}, h.unifiedDir(path))
	if err != nil {
		return err
	}
	done := make(chan error, 1) // The library takes no context.
	go func() { done <- manager.Set(&cgroups.Resources{Unified: unified, SkipDevices: true}) }()
	select {
	case <-ctx.Done():
		err = ctx.Err()
	case err = <-done:
	}
	if err != nil {
		return fmt.Errorf("set the limits of %s: %w", scope, err)
	}
	return nil
}
