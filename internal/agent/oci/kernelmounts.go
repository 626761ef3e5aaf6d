package oci

import (
	"errors"
	"maps"
	"path"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// Edits to the file systems of the kernel that each container has.

const cgroupMount = "/sys/fs/cgroup"

// limitFiles are the files of a cgroup that limit it, or rank it among its siblings.
var limitFiles = []string{
	"cpu.max", "cpu.max.burst", "cpu.weight", "cpu.weight.nice", "cpu.idle", "cpu.uclamp.min", "cpu.uclamp.max", "cpuset.cpus", "cpuset.mems", "cpuset.cpus.exclusive", "cpuset.cpus.partition",
	"memory.min", "memory.low", "memory.high", "memory.max", "memory.swap.high", "memory.swap.max", "memory.zswap.max",
	"pids.max", "io.max", "io.weight", "io.bfq.weight", "io.latency", "io.prio.class", "rdma.max", "misc.max",
}

// applyToKernelMounts takes the whole spec.
func (e *Edits) applyToKernelMounts(spec object) error {
	// Only the owner of a network namespace may mount sysfs, and a pod's root doesn't own the node's.
	bindSysfs := e.Users != nil && !slices.Contains(e.Join, specs.NetworkNamespace)
	if !bindSysfs && !e.CgroupWritable {
		return nil
	}
	err := change(spec, "mounts", func(mounts *[]object) (err error) {
		for _, m := range *mounts {
			switch kind := m.text("type"); {
			case kind == "sysfs" && bindSysfs:
				err = errors.Join(err, set(m, "type", "bind"), set(m, "source", "/sys"), set(m, "options", []string{"rbind", "rro", "nosuid", "nodev", "noexec"}))
			case kind == "cgroup" && e.CgroupWritable:
				err = errors.Join(err, set(m, "options", []string{"rw", "nosuid", "nodev", "noexec"}))
			}
		}
		return err
	})
	if !e.CgroupWritable {
		return err
	}
	return errors.Join(err, inside(spec, "linux", e.protectLimits))
}

// protectLimits keeps a container's own limits read-only in a writable cgroup. The kernel's nsdelegate is not enough:
// only systemd turns it on, and a process gets past it by entering a cgroup namespace further down.
func (e *Edits) protectLimits(linux object) error {
	files := slices.AppendSeq(slices.Clone(limitFiles), maps.Keys(e.Limits.Unified))
	for _, pages := range e.Limits.Hugepages {
		files = append(files, "hugetlb."+pages.Pagesize+".max", "hugetlb."+pages.Pagesize+".rsvd.max")
	}
	slices.Sort(files)
	return change(linux, "readonlyPaths", func(paths *[]string) error {
		for _, file := range slices.Compact(files) {
			*paths = append(*paths, path.Join(cgroupMount, file))
		}
		return nil
	})
}
