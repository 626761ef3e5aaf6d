package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/go-units"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
)

// Limits are the settings of a container that Docker's API has no field for.
type Limits struct {
	Unified   map[string]string // cgroup v2 file name to content
	Hugepages map[string]uint64 // page size, such as "2MB", to limit in bytes
}

// kubeletFiles are those that a kubelet sets. It sends the unasked value for every container, whatever the pod says,
// so a node that can't apply that must still run pods. systemd writes the reset value if it knows no better.
var kubeletFiles = map[string]struct{ unasked, reset string }{
	"memory.oom.group": {unasked: "1", reset: "0"},
	"memory.swap.max":  {unasked: "0", reset: "max"},
	"memory.min":       {unasked: "0", reset: "0"},
	"memory.low":       {unasked: "0", reset: "0"},
	"memory.high":      {unasked: "max", reset: "max"},
}

var (
	controllerFile = regexp.MustCompile(`^(cpu|cpuset|dmem|hugetlb|io|memory|misc|pids|rdma)(\.\w+)+$`)
	numberFile     = regexp.MustCompile(`^(memory\.(min|low|high|max|swap\.max)|pids\.max|cpu\.weight)$`)
	sizeWithUnit   = regexp.MustCompile(`^[0-9]+[kKmMgGtT]$`)
	pageSize       = regexp.MustCompile(`^[1-9][0-9]*[KMG]B$`)
)

// CheckLimits refuses, by name, each setting that is malformed or that this
// node would lose. It changes nothing.
func (h *Host) CheckLimits(l Limits) error {
	_, err := h.applicable(l)
	return err
}

// ForRuntime returns those of the limits that an OCI runtime can apply on this node.
func (h *Host) ForRuntime(l Limits) (Limits, error) {
	l, err := h.applicable(l)
	if !h.V2() && !h.legacyHugetlb() { // runc doesn't look for it on a hybrid host's v2 side.
		clear(l.Hugepages)
	}
	return l, err
}

// applicable returns l without the settings that this node lacks and a pod can do without.
func (h *Host) applicable(l Limits) (Limits, error) {
	kept := Limits{Unified: map[string]string{}, Hugepages: map[string]uint64{}}
	for _, key := range slices.Sorted(maps.Keys(l.Unified)) {
		field := fmt.Sprintf("unified[%q]", key)
		if !controllerFile.MatchString(key) {
			return kept, fmt.Errorf("%s is not the file of a cgroup controller: %w", field, errdefs.ErrInvalidArgument)
		}
		value, ok := plainValue(key, l.Unified[key])
		if !ok {
			return kept, fmt.Errorf("%s cannot be %q: %w", field, l.Unified[key], errdefs.ErrInvalidArgument)
		}
		switch {
		case h.V2() && h.hasSetting(key):
			kept.Unified[key] = value
		case kubeletFiles[key].unasked == value:
			h.warnSkipped(field)
		case !h.V2():
			return kept, fmt.Errorf("%s needs cgroup v2, and this node has v1: %w", field, errdefs.ErrFailedPrecondition)
		default:
			return kept, fmt.Errorf("%s is not a setting of this node's cgroups: %w", field, errdefs.ErrFailedPrecondition)
		}
	}
	for _, size := range slices.Sorted(maps.Keys(l.Hugepages)) {
		field := fmt.Sprintf("hugepage_limits[%q]", size)
		switch {
		case !pageSize.MatchString(size):
			return kept, fmt.Errorf("%s is not a page size such as 2MB: %w", field, errdefs.ErrInvalidArgument)
		case h.hasPageSize(size):
			kept.Hugepages[size] = l.Hugepages[size]
		default: // containerd too runs a pod whose huge pages the node cannot limit.
			h.warnSkipped(field)
		}
	}
	return kept, nil
}

// plainValue checks a file's value, and turns a size such as 64M into the number that systemd needs.
func plainValue(key, value string) (string, bool) {
	value = strings.TrimSpace(value)
	if !numberFile.MatchString(key) {
		return value, value != "" && !strings.ContainsRune(value, 0)
	}
	if sizeWithUnit.MatchString(value) {
		size, err := units.RAMInBytes(value)
		return strconv.FormatInt(size, 10), err == nil && size >= 0
	}
	_, err := strconv.ParseUint(value, 10, 64)
	return value, err == nil || value == "max"
}

func (h *Host) warnSkipped(field string) {
	if _, again := h.warned.LoadOrStore(field, true); !again {
		klog.Warningf("This node's cgroups cannot enforce %s; containers run without it", field)
	}
}

// hasSetting reports whether cgroups of the v2 hierarchy have a writable file
// of that name. The true root has almost none, so its children are asked.
func (h *Host) hasSetting(name string) bool {
	children, _ := os.ReadDir(h.unified)
	return slices.ContainsFunc(children, func(child fs.DirEntry) bool {
		if !child.IsDir() {
			return false
		}
		info, err := os.Stat(filepath.Join(h.unified, child.Name(), name))
		return err == nil && info.Mode()&0o200 != 0
	})
}

// legacyHugetlb reports whether the hugetlb controller is on v1. A hybrid host
// may have it on either side.
func (h *Host) legacyHugetlb() bool { return !h.V2() && exists(h.dir("hugetlb", "/")) }

func (h *Host) hasPageSize(size string) bool {
	if h.legacyHugetlb() {
		return exists(filepath.Join(h.dir("hugetlb", "/"), "hugetlb."+size+".limit_in_bytes"))
	}
	return h.unified != "" && h.hasSetting("hugetlb."+size+".max")
}

// ApplyLimits gives a container's cgroup its limits. Call it after the start; it may be repeated.
// A container that has exited is no error.
func (h *Host) ApplyLimits(ctx context.Context, d Driver, path string, l Limits) error {
	return h.UpdateLimits(ctx, d, path, l, l)
}

// UpdateLimits is ApplyLimits for a container that had other limits before. Call it after each update
// through Docker, which resets some of these files.
func (h *Host) UpdateLimits(ctx context.Context, d Driver, path string, before, l Limits) error {
	// systemd learned a kubelet's settings when the scope was made. It is told only what is new to it.
	tell := !maps.Equal(before.Unified, l.Unified)
	l, err := h.applicable(l)
	if err != nil {
		return err
	}
	had := h.readUnusual(path, l)
	err = h.writeLimits(path, l)
	if err == nil && d == Systemd && h.V2() && (tell || !maps.Equal(had, h.readUnusual(path, l))) {
		err = h.tellSystemd(ctx, path, l.Unified)
	}
	return h.unlessExited(path, err)
}

// readUnusual returns what the kernel now has for those of the settings that no kubelet sends.
func (h *Host) readUnusual(path string, l Limits) map[string]string {
	values := map[string]string{}
	for key := range l.Unified {
		if _, fromKubelet := kubeletFiles[key]; !fromKubelet {
			value, _ := ReadFile(filepath.Join(h.unifiedDir(path), key), nil) // The write will tell what is wrong.
			values[key] = strings.TrimSpace(string(value))
		}
	}
	return values
}

// unlessExited drops an error if the cgroup has no process left to limit. A container's exit shows as
// many different errors, from the kernel and from systemd, so it is the cgroup that is asked.
func (h *Host) unlessExited(path string, err error) error {
	if err == nil {
		return nil
	}
	pids, listErr := h.Procs(path)
	if listErr == nil && len(pids) == 0 || errors.Is(listErr, fs.ErrNotExist) || errors.Is(listErr, unix.ENODEV) {
		return nil
	}
	return err
}

func (h *Host) writeLimits(path string, l Limits) error {
	for _, key := range slices.Sorted(maps.Keys(l.Unified)) {
		// The kernel takes one line, such as one device of io.max, for each write.
		for line := range strings.SplitSeq(l.Unified[key], "\n") {
			if err := h.writeUnified(path, key, line); err != nil {
				return fmt.Errorf("set unified[%q]: %w", key, err)
			}
		}
	}
	for size, limit := range l.Hugepages {
		err := h.limitHugepages(path, size, strconv.FormatUint(limit, 10))
		// On cgroup v1, a runtime need not put its containers in the hierarchy that has this controller.
		if !h.V2() && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return fmt.Errorf("set hugepage_limits[%q]: %w", size, err)
		}
	}
	return nil
}

// limitHugepages limits reservations too, where the kernel can: a program over
// its limit then fails in mmap, not with SIGBUS on a later fault.
func (h *Host) limitHugepages(path, size, limit string) error {
	write := func(kind string) error {
		if h.legacyHugetlb() {
			return writeFile(filepath.Join(h.dir("hugetlb", path), "hugetlb."+size+kind+".limit_in_bytes"), limit)
		}
		return h.writeUnified(path, "hugetlb."+size+kind+".max", limit)
	}
	if err := write(""); err != nil {
		return err
	}
	if err := write(".rsvd"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// writeUnified writes a file of the v2 hierarchy. If it is missing, it first
// hands the file's controller down from the root's children, which have it.
func (h *Host) writeUnified(path, name, value string) error {
	dir := h.unifiedDir(path)
	if file := filepath.Join(dir, name); exists(file) || !exists(dir) {
		return writeFile(file, value)
	}
	controller, _, _ := strings.Cut(name, ".")
	for i := len(h.unified) + 1; i < len(dir); i++ {
		if dir[i] == '/' {
			if err := writeFile(filepath.Join(dir[:i], "cgroup.subtree_control"), "+"+controller); err != nil {
				return err
			}
		}
	}
	return writeFile(filepath.Join(dir, name), value)
}
