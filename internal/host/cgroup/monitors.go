package cgroup

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

const monitorsEndTimeout, monitorsEndPoll = 10 * time.Second, 20 * time.Millisecond

// MonitorsCgroup holds the monitors of all pods. It is outside dockshim's unit, which may be stopped, and outside
// each pod's cgroup, whose limits would bind the runtime too. It has no limits. It is safe for concurrent use.
type MonitorsCgroup struct {
	mu    sync.Mutex
	group *DaemonCgroup
}

// NewMonitorsCgroup changes nothing. Under systemd the cgroup is a scope, which ends with its last process.
func (h *Host) NewMonitorsCgroup(systemd bool) *MonitorsCgroup {
	group := &DaemonCgroup{host: h, path: "/dockshim-monitors"}
	if systemd {
		group.path, group.systemd, group.scope = "/system.slice/dockshim-monitors.scope", true, "The monitors of dockshim's pods"
	}
	return &MonitorsCgroup{group: group}
}

// Add makes the cgroup if it is missing.
func (c *MonitorsCgroup) Add(ctx context.Context, pid int) error {
	if c.group.Add(pid) == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.group.Prepare(ctx, pid); err != nil {
		return err
	}
	return c.group.Add(pid)
}

// Remove waits a moment for the last monitors to end. systemd removes a scope by itself.
func (c *MonitorsCgroup) Remove() (err error) {
	if c.group.systemd {
		return nil
	}
	dirs, _ := filepath.Glob(filepath.Join(c.group.host.root, "*", c.group.path)) // The pattern is well formed.
	deadline := time.Now().Add(monitorsEndTimeout)
	for _, dir := range append(dirs, filepath.Join(c.group.host.root, c.group.path)) {
		removeErr := os.Remove(dir)
		for errors.Is(removeErr, syscall.EBUSY) && time.Now().Before(deadline) {
			time.Sleep(monitorsEndPoll)
			removeErr = os.Remove(dir)
		}
		if !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}
	return err
}
