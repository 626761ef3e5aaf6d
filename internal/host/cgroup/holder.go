package cgroup

import (
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/manager"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const emptyPoll = 5 * time.Millisecond

// HolderCgroup is the cgroup of a pod's holder. It is made as runc would make a pause container's, and
// has the same name, so the kubelet and dashboards see no difference.
type HolderCgroup struct {
	Driver Driver
	Parent string // As Docker takes it.
	ID     string
}

// Path is where the cgroup is.
func (e HolderCgroup) Path() string { return ContainerPath(e.Driver, e.Parent, e.ID) }

func (e HolderCgroup) manager() (cgroups.Manager, *cgroups.Resources, error) {
	// It has the least share of CPU. It needs no device rules, as a holder can open no file.
	config := &cgroups.Cgroup{Resources: &cgroups.Resources{CpuShares: 2, CpuWeight: 1, SkipDevices: true, SkipFreezeOnSet: true}}
	if e.Driver == Systemd {
		config.Systemd, config.Parent, config.ScopePrefix, config.Name = true, e.Parent, "docker", e.ID
	} else {
		config.Path = e.Path()
	}
	m, err := manager.New(config)
	return m, config.Resources, err
}

// Create makes the cgroup around a process. Under systemd it is a scope, which no restart of a service touches.
func (e HolderCgroup) Create(pid int) error {
	m, resources, err := e.manager()
	if err == nil {
		err = m.Apply(pid)
	}
	if err == nil {
		err = m.Set(resources)
	}
	if err != nil {
		return fmt.Errorf("make cgroup %s: %w", e.Path(), err)
	}
	return nil
}

// FindParent asks the kernel where a holder's cgroup is, for when no record says. It returns "" if no holder runs.
func (h *Host) FindParent(d Driver, id string) string {
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		if cgroup, found := h.Locate(id, process.PID); found && d == Systemd {
			return path.Base(path.Dir(cgroup))
		} else if found {
			return path.Dir(cgroup)
		}
	}
	return ""
}

// Destroy kills what is in a holder's cgroup, and removes it. One that is gone is no error.
func (h *Host) Destroy(ctx context.Context, e HolderCgroup) error {
	if !strings.Contains(e.Path(), e.ID) || e.ID == "" {
		return fmt.Errorf("cgroup %s is not a holder's", e.Path())
	}
	for pids, _ := h.Procs(e.Path()); len(pids) > 0; pids, _ = h.Procs(e.Path()) {
		for _, pid := range pids {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("empty cgroup %s: %w", e.Path(), context.Cause(ctx))
		case <-time.After(emptyPoll):
		}
	}
	m, _, err := e.manager()
	if err == nil {
		err = m.Destroy()
	}
	if err != nil {
		return fmt.Errorf("remove cgroup %s: %w", e.Path(), err)
	}
	return nil
}
