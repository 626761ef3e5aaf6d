// Package runtimecm keeps the processes of the container runtime in a cgroup
// of their own, and away from the OOM killer. They are dockerd, its
// containerd, their shims and their other children.
//
// Invariants:
//   - A process is the runtime's by its ties to Docker's socket, never by its
//     name alone. No process of a container is touched, but for the OOM score
//     of a build step.
//   - A process is known by its PID and start time, checked before each write.
//   - Nothing is signalled, and nothing is undone on exit.
//   - Children inherit a cgroup. So while both daemons stay in place a pass
//     reads a few files, and /proc is searched only now and then.
package runtimecm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/host/cgroup"
)

const (
	passInterval   = 2 * time.Second
	passTimeout    = 30 * time.Second
	sweepInterval  = 5 * time.Minute // finds a helper that someone else has moved
	daemonOOMScore = -999
)

// Config is what a Manager is asked to do.
type Config struct {
	// DockerEndpoint is Docker's address, such as unix:///var/run/docker.sock.
	DockerEndpoint string
	// Cgroup is the path to keep the runtime in. If it is empty, nothing is moved.
	Cgroup string
	// MemoryLimit bounds Cgroup: a size such as "2GiB", a share of RAM such as "70%", or empty for none.
	MemoryLimit string
}

// daemonCgroup is a *cgroup.DaemonCgroup.
type daemonCgroup interface {
	Path() string
	Unit() string
	Contains(pid int) bool
	Prepare(ctx context.Context, pid int) error
	Add(pid int) error
	CountMemory(ctx context.Context) error
}

// Manager looks after the processes of one Docker daemon.
type Manager struct {
	endpoint string
	cgroups  *cgroup.Host
	target   daemonCgroup // nil if nothing is to be moved
	limit    int64        // of the target's memory, or 0
	limits   limits
	notes    notes
	found    atomic.Pointer[daemons] // never nil

	// Only Run's goroutine uses these.
	prepared  bool
	nextSweep time.Time
}

// New checks a configuration. It changes nothing, and needs no running Docker.
func New(config Config) (*Manager, error) {
	limit, err := parseMemoryLimit(config.MemoryLimit, totalRAM())
	if err != nil {
		return nil, err
	}
	if limit > 0 && config.Cgroup == "" {
		return nil, fmt.Errorf("a memory limit needs a cgroup to apply to: %w", errdefs.ErrInvalidArgument)
	}
	// The kernel counts whole pages, and the limit is compared with what it reports.
	m := &Manager{endpoint: config.DockerEndpoint, limit: limit &^ int64(os.Getpagesize()-1)}
	m.found.Store(&daemons{})
	if m.cgroups, err = cgroup.Detect(); err != nil {
		return nil, err
	}
	m.limits = limits{m.cgroups, limitsDir}
	if config.Cgroup != "" {
		if m.target, err = m.cgroups.NewDaemonCgroup(config.Cgroup, cgroup.SystemdRuns()); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// Run does the work until ctx ends. Failures are logged once, and tried again.
func (m *Manager) Run(ctx context.Context) {
	m.pass(ctx)
	for calls.Sleep(ctx, passInterval) {
		m.pass(ctx)
	}
}

func (m *Manager) pass(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	d := m.find(ctx)
	for _, daemon := range d.running() {
		m.notes.set(daemon.role+" OOM score", daemon.lowerOOMScore(daemonOOMScore))
	}
	d.exposeBuildSteps()
	if m.target != nil && len(d.running()) > 0 {
		m.place(ctx, d)
	}
	var limited string
	if m.limit > 0 {
		limited = m.target.Path()
	}
	m.notes.set("dropped limit", m.limits.restore(ctx, limited))
}

// find looks again for each daemon that has ended.
func (m *Manager) find(ctx context.Context) daemons {
	before := *m.found.Load()
	d := before
	var err error
	if !d.dockerd.alive() {
		d, err = findDockerd(ctx, m.endpoint)
		m.notes.set(roleDockerd, err)
	}
	if d.dockerd.pid != 0 && !d.containerd.alive() {
		d.containerd, err = server{roleContainerd, d.config.containerdSocket()}.find(ctx)
		m.notes.set(roleContainerd, err)
	}
	if d != before {
		m.found.Store(&d)
		m.nextSweep = time.Time{}
	}
	return d
}

func (m *Manager) place(ctx context.Context, d daemons) {
	strays := slices.DeleteFunc(d.running(), func(daemon process) bool { return m.target.Contains(daemon.pid) })
	// A scope ends with its last process, so each new daemon may need a new one.
	if len(strays) > 0 || !m.prepared {
		if !d.dockerd.alive() {
			return
		}
		for _, daemon := range strays {
			m.warnOfUnit(daemon)
		}
		err := m.target.Prepare(ctx, d.dockerd.pid)
		m.notes.set("cgroup", err)
		m.prepared = err == nil
		if !m.prepared {
			return
		}
	}
	for _, daemon := range d.running() {
		var err error
		if slices.Contains(strays, daemon) {
			err = m.move(daemon)
		}
		m.notes.set(daemon.role+" move", err)
	}
	if time.Now().After(m.nextSweep) {
		m.nextSweep = time.Now().Add(sweepInterval)
		m.sweep(d)
	}
	err := m.target.CountMemory(ctx)
	if err != nil {
		err = fmt.Errorf("count the memory of cgroup %s: %w", m.target.Path(), err)
	} else if m.limit > 0 {
		err = m.limits.set(ctx, m.target.Path(), m.target.Unit(), m.limit)
	}
	m.notes.set("memory", err)
}

func (m *Manager) sweep(d daemons) {
	placed, _ := m.cgroups.Procs(m.target.Path()) // only saves work
	helpers, strangers := d.survey(m.cgroups, placed)
	m.notes.set("strangers", strangers...)
	var failures []error
	for _, helper := range helpers {
		if !m.target.Contains(helper.pid) {
			failures = append(failures, m.move(helper))
		}
	}
	m.notes.set("helpers", failures...)
}

// move returns errors without the PID, so that one cause makes one note.
func (m *Manager) move(p process) error {
	if !p.alive() {
		return nil
	}
	if err := m.target.Add(p.pid); err != nil && p.alive() {
		return fmt.Errorf("cannot move %s into cgroup %s: %w", p.role, m.target.Path(), err)
	}
	m.nextSweep = time.Time{} // it may have left children behind
	level := klog.Level(2)
	if p.role == roleDockerd || p.role == roleContainerd {
		level = 0
	}
	klog.V(level).InfoS("Moved a runtime process", "role", p.role, "pid", p.pid, "cgroup", m.target.Path())
	return nil
}

func (m *Manager) warnOfUnit(daemon process) {
	from, _ := m.cgroups.PathOf(daemon.pid)
	if unit := path.Base(from); strings.HasSuffix(unit, ".service") && from != m.target.Path() {
		m.notes.set(daemon.role+" unit", errors.New(daemon.role+" is taken out of "+unit+
			": systemd no longer counts it there, and its log is under `journalctl -t "+daemon.role+"`, not -u"))
	}
}
