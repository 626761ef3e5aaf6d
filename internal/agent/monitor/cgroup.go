//go:build linux

package monitor

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/containerd/cgroups/v3"
	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	"google.golang.org/protobuf/proto"
)

// cgroup is a path from the root of the hierarchy.
type cgroup string

func unified() bool { return cgroups.Mode() == cgroups.Unified }

// dir is on cgroup v1 that of the memory controller, which every node has.
func (c cgroup) dir() string {
	if unified() {
		return filepath.Join("/sys/fs/cgroup", string(c))
	}
	return filepath.Join("/sys/fs/cgroup/memory", string(c))
}

func (c cgroup) parent() cgroup { return cgroup(filepath.Dir(string(c))) }

// pids includes those in the cgroups that a container has made below its own.
func (c cgroup) pids() (pids []int) {
	_ = filepath.WalkDir(c.dir(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			list, _ := os.ReadFile(filepath.Join(path, "cgroup.procs")) // It may have gone meanwhile.
			for field := range strings.FieldsSeq(string(list)) {
				pid, _ := strconv.Atoi(field)
				pids = append(pids, pid)
			}
		}
		return nil
	})
	return pids
}

// prepareForMove spares the runtime about 10 ms. The kernel makes a move between cgroups wait for an RCU grace period,
// unless another has just done so. So while the runtime is still starting, we move to where we already are.
func prepareForMove() {
	legacy, own, err := cgroups.ParseCgroupFileUnified("/proc/self/cgroup")
	if !unified() {
		own = legacy["memory"]
	}
	if err != nil || own == "" {
		return
	}
	if procs, err := os.OpenFile(filepath.Join(cgroup(own).dir(), "cgroup.procs"), os.O_WRONLY, 0); err == nil {
		_, _ = procs.WriteString(strconv.Itoa(os.Getpid())) // Only time depends on it.
		_ = procs.Close()
	}
}

// stats is what `docker stats` is made from.
func (c cgroup) stats() (proto.Message, error) {
	if unified() {
		group, err := cgroup2.Load(string(c))
		if err != nil {
			return nil, err
		}
		return group.Stat()
	}
	group, err := cgroup1.Load(cgroup1.StaticPath(string(c)))
	if err != nil {
		return nil, err
	}
	return group.Stat(cgroup1.IgnoreNotExist)
}
