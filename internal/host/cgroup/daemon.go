package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/cgroups/v3"
	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/containerd/errdefs"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"k8s.io/klog/v2"
)

// The kubelet's tree, under either driver and any --cgroup-root.
var podTree = regexp.MustCompile(`/(kubepods|([^/]*-)?kubepods(-[^/]*)?\.slice)(/|$)`)

// InPodTree reports whether a cgroup is the kubelet's tree of pods, or in it.
func InPodTree(path string) bool { return podTree.MatchString(path) }

// DaemonCgroup is a cgroup in which host processes are kept. It is never removed,
// as its processes outlive us. One goroutine at a time may use it.
type DaemonCgroup struct {
	host    *Host
	path    string
	systemd bool   // systemd runs this machine
	scope   string // the description of path, if that is a scope of our own
	unit    string // the unit that owns path, if any, as of the last Prepare
	warned  bool
}

// NewDaemonCgroup checks a target and changes nothing. Under systemd a slice,
// which may hold no process, stands for a scope beneath it.
func (h *Host) NewDaemonCgroup(target string, systemd bool) (*DaemonCgroup, error) {
	refuse := func(why string) (*DaemonCgroup, error) {
		return nil, fmt.Errorf("cgroup %q %s: %w", target, why, errdefs.ErrInvalidArgument)
	}
	p := &DaemonCgroup{host: h, path: path.Clean(target), systemd: systemd}
	switch {
	case !path.IsAbs(target):
		return refuse("is not an absolute path")
	case slices.Contains(strings.Split(target, "/"), "..") || strings.ContainsAny(target, "\x00\n"):
		return refuse(`holds "..", a NUL or a newline`)
	case p.path == "/":
		return refuse("is the root, whose usage is the whole machine's")
	case InPodTree(p.path):
		return refuse("is inside the pods' tree, which the kubelet limits and clears")
	}
	if systemd && strings.HasSuffix(p.path, ".slice") {
		p.path = path.Join(p.path, scopeName(path.Base(p.path)))
	}
	slice := path.Base(path.Dir(p.path))
	if systemd && path.Base(p.path) == scopeName(slice) {
		p.scope = "Docker's daemons and shims, placed by dockshim"
		if !sliceName.MatchString(slice) {
			return refuse("is not a valid name for a systemd slice")
		}
		if full := ParentPath(Systemd, slice); full != path.Dir(p.path) {
			return refuse("is not where systemd keeps that slice, " + full)
		}
	}
	return p, nil
}

// Path returns the cgroup that the processes end up in.
func (p *DaemonCgroup) Path() string { return p.path }

// Unit returns the systemd unit that owns the prepared cgroup, if one does.
func (p *DaemonCgroup) Unit() string { return p.unit }

// Contains reports whether a process is in the cgroup; on v1, under every controller that has it.
func (p *DaemonCgroup) Contains(pid int) bool {
	legacy, unified, err := cgroups.ParseCgroupFileUnified(fmt.Sprintf("/proc/%d/cgroup", pid))
	want := p.host.hidden + p.path
	if err != nil || p.host.V2() {
		return unified == want
	}
	for controller, have := range legacy {
		if !strings.HasSuffix(have, p.path) && exists(p.host.dir(strings.TrimPrefix(controller, "name="), p.path)) {
			return false
		}
	}
	return legacy["memory"] == want
}

// Prepare makes the cgroup if it is missing. A scope cannot be empty, so a new
// one starts with the process pid in it.
func (p *DaemonCgroup) Prepare(ctx context.Context, pid int) error {
	if p.systemd {
		var err error
		if p.unit, err = p.prepareUnit(ctx, pid); err != nil {
			return err
		}
		if p.unit == "" && !p.warned {
			p.warned = true
			klog.Warningf("Making cgroup %s behind systemd's back, as it is neither a slice nor a unit's; prefer /system.slice/docker.service", p.path)
		}
	}
	var err error
	if !p.host.V2() {
		_, err = cgroup1.New(cgroup1.StaticPath(p.path), &specs.LinuxResources{})
	}
	if err == nil && p.host.unified != "" {
		err = os.MkdirAll(p.host.unifiedDir(p.path), 0o755)
	}
	if err != nil {
		return fmt.Errorf("make cgroup %s: %w", p.path, err)
	}
	return nil
}

// Add moves a process, with all its threads, into the prepared cgroup.
func (p *DaemonCgroup) Add(pid int) error {
	var legacyErr, unifiedErr error
	if !p.host.V2() {
		var group cgroup1.Cgroup
		group, legacyErr = cgroup1.Load(cgroup1.StaticPath(p.path))
		if legacyErr == nil {
			legacyErr = group.AddProc(uint64(pid))
		}
	}
	// On a hybrid host this hierarchy has no controllers, but systemd follows
	// it, and would put the process back at its next reload.
	if p.host.unified != "" {
		unifiedErr = writeFile(path.Join(p.host.unifiedDir(p.path), "cgroup.procs"), strconv.Itoa(pid))
	}
	return errors.Join(legacyErr, unifiedErr)
}

// CountMemory sees that the prepared cgroup has its memory counted.
func (p *DaemonCgroup) CountMemory(ctx context.Context) error {
	if exists(p.host.memoryLimitFile(p.path)) {
		return nil
	} else if p.unit != "" {
		return setUnitProperties(ctx, p.unit, memoryAccounting)
	}
	group, err := cgroup2.Load(p.path, cgroup2.WithMountpoint(p.host.root))
	if err != nil {
		return err
	}
	// Not cpu: cpu.stat counts without it, and it would change how the parents' time is shared.
	return group.ToggleControllers([]string{"memory", "pids"}, cgroup2.Enable)
}

// SetMemoryLimit takes 0 for none. It tells the cgroup's unit, if there is one, as systemd's next reload would undo a plain write.
func (h *Host) SetMemoryLimit(ctx context.Context, cgroup, unit string, bytes int64) (err error) {
	bytes = cmp.Or(bytes, -1)
	if unit != "" {
		err = setUnitProperties(ctx, unit, memoryAccounting, property("MemoryMax", uint64(bytes)))
	}
	text := strconv.FormatInt(bytes, 10)
	if bytes < 0 && h.V2() {
		text = "max"
	}
	if err == nil {
		err = writeFile(h.memoryLimitFile(cgroup), text)
	}
	if err != nil {
		return fmt.Errorf("set the memory limit of cgroup %s: %w", cgroup, err)
	}
	return nil
}

func (h *Host) memoryLimitFile(cgroup string) string {
	if h.V2() {
		return path.Join(h.dir("memory", cgroup), "memory.max")
	}
	return path.Join(h.dir("memory", cgroup), "memory.limit_in_bytes")
}

// MemoryLimit returns a cgroup's own limit in bytes, or 0 if it has none.
func (h *Host) MemoryLimit(cgroup string) (int64, error) {
	data, err := os.ReadFile(h.memoryLimitFile(cgroup))
	return int64(OrZero(limit(data))), err
}

// Accounts reports whether a cgroup's CPU and memory counters cover the process
// pid, and less than the whole machine. systemd leaves a unit that has
// accounting off in the root of v1's hierarchies, and without v2's memory files.
func (h *Host) Accounts(cgroup string, pid int) bool {
	if cgroup == "/" || !exists(h.memoryLimitFile(cgroup)) {
		return false
	}
	legacy, _, err := cgroups.ParseCgroupFileUnified(fmt.Sprintf("/proc/%d/cgroup", pid))
	return err == nil && (h.V2() || legacy["cpuacct"] == legacy["memory"])
}
