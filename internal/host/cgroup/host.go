// Package cgroup finds, reads and writes control groups. It hides the
// differences between cgroup v1, hybrid and v2, and between the cgroupfs and
// systemd drivers.
//
// A cgroup is named by its path from the root of the mounted hierarchy, such
// as "/kubepods/pod1/ID". On v1 that one path stands for a folder under each
// controller. No path, however it is spelled, leads outside the hierarchy.
package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/containerd/cgroups/v3"
	"github.com/containerd/errdefs"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const mountPoint = "/sys/fs/cgroup"

// Host is the cgroup hierarchy of one machine. It is safe for concurrent use.
type Host struct {
	root    string
	unified string // the v2 hierarchy: root on v2, root/unified on a hybrid host, else empty
	// hidden is the part of the paths in /proc/PID/cgroup that lies above the
	// mount, as in a container that shares its host's cgroup namespace.
	hidden   string
	warned   sync.Map     // names of the settings that were skipped
	spareFDs atomic.Int64 // how many more descriptors Readers and Files may keep open
	// spareDetailFDs is the same for the files of Details, which must not crowd out the polled ones.
	spareDetailFDs atomic.Int64
}

// Detect opens this machine's hierarchy.
func Detect() (*Host, error) {
	h, err := Open(mountPoint)
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(mountPoint))
	if err != nil {
		return nil, fmt.Errorf("list cgroup mounts: %w", err)
	}
	for _, m := range mounts {
		if m.Mountpoint == h.dir("memory", "/") {
			h.hidden = strings.TrimSuffix(m.Root, "/")
		}
	}
	return h, nil
}

// Open opens the hierarchy at root, which may be a folder of plain files.
func Open(root string) (*Host, error) {
	h := &Host{root: filepath.Clean(root)}
	h.spareFDs.Store(descriptorBudget())
	h.spareDetailFDs.Store(descriptorBudget())
	for _, dir := range []string{filepath.Join(root, "unified"), h.root} {
		if exists(filepath.Join(dir, "cgroup.controllers")) {
			h.unified = dir
		}
	}
	if !h.V2() && !exists(filepath.Join(root, "memory")) {
		return nil, fmt.Errorf("%s holds neither cgroup v2 nor v1's memory controller: %w", root, errdefs.ErrFailedPrecondition)
	}
	return h, nil
}

// V2 reports whether the controllers are on cgroup v2. A hybrid host is v1.
func (h *Host) V2() bool { return h.unified == h.root }

// dir returns the folder that holds a controller's files for a cgroup.
func (h *Host) dir(controller, path string) string {
	if h.V2() {
		return h.unifiedDir(path)
	}
	return filepath.Join(h.root, controller, filepath.Join("/", path))
}

// unifiedDir returns a cgroup's folder in the v2 hierarchy, which must exist.
func (h *Host) unifiedDir(path string) string {
	return filepath.Join(h.unified, filepath.Join("/", path))
}

// Procs returns the processes in a cgroup and in those below it. The error for
// a missing cgroup matches fs.ErrNotExist.
func (h *Host) Procs(path string) ([]int, error) {
	pids, err := appendProcs(nil, h.dir("memory", path))
	if err != nil {
		return nil, fmt.Errorf("list processes of cgroup %s: %w", path, err)
	}
	return pids, nil
}

// appendProcs opens cgroup.procs anew each time: on v1 an open one repeats its last list.
func appendProcs(pids []int, dir string) ([]int, error) {
	data, err := ReadFile(dir+"/cgroup.procs", make([]byte, 0, 512))
	if err != nil {
		return pids, err
	}
	pids = appendPIDs(pids, data)
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) != nil || stat.Nlink == childless {
		return pids, nil
	}
	children, _ := os.ReadDir(dir)
	for _, child := range children {
		if child.IsDir() {
			pids, _ = appendProcs(pids, dir+"/"+child.Name()) // it may vanish, or be threaded and list nothing
		}
	}
	return pids, nil
}

// childless is the link count of a folder with none below it. Few cgroups have
// children, and this says so without a listing.
const childless = 2

func appendPIDs(pids []int, list []byte) []int {
	for line := range bytes.Lines(list) {
		// A process outside our PID namespace shows as 0, which kill(2) would take for our own group.
		if pid := number(line); pid > 0 && pid <= math.MaxInt32 {
			pids = append(pids, int(pid))
		}
	}
	return pids
}

// PathOf returns the cgroup of a process; on v1, its memory cgroup.
func (h *Host) PathOf(pid int) (string, error) {
	legacy, path, err := cgroups.ParseCgroupFileUnified(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return "", fmt.Errorf("find cgroup of process %d: %w", pid, err)
	}
	if !h.V2() {
		path = legacy["memory"]
	}
	below, ok := strings.CutPrefix(path+"/", h.hidden+"/")
	if path == "" || !ok || strings.HasPrefix(below, "../") {
		return "", fmt.Errorf("cgroup %q of process %d is outside %s: %w", path, pid, h.root, errdefs.ErrNotFound)
	}
	return filepath.Join("/", below), nil
}

// Locate finds a container's cgroup by its process, for when dockerd has a
// --cgroup-parent of its own. The ID in the path guards against a reused PID.
func (h *Host) Locate(id string, pid int) (path string, found bool) {
	path, err := h.PathOf(pid)
	at := strings.Index(path, id)
	if err != nil || at < 0 {
		return "", false
	}
	if below := strings.IndexByte(path[at:], '/'); below >= 0 {
		path = path[:at+below] // the container has moved its process to a child
	}
	return path, true
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return !errors.Is(err, fs.ErrNotExist)
}

// writeFile writes to a file that the kernel has made; it never creates one.
func writeFile(file, value string) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
