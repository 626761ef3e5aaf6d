package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/gvisor"
	"github.com/dockshim/dockshim/internal/agent/holder"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/seclabel"
)

// Kernel does the steps of a holder process that take root.
type Kernel interface {
	Spawn(spec holder.Spec) (*holder.Child, error)
	// ShmPath is where MountShm puts a pod's /dev/shm, alone in its folder.
	ShmPath(id string) string
	MountShm(id string, size int64, spec holder.Spec) error
	// Enter gives a holder its OOM score, and makes its cgroup around it.
	Enter(pid int, oomScore int64, group cgroup.HolderCgroup) error
	// Alive reports whether a pid is still that of a pod's holder.
	Alive(pid int, id string) bool
	// Destroy kills what is in a holder's cgroup, and removes that, the pod's /dev/shm, and the files of any gVisor sandbox.
	Destroy(ctx context.Context, group cgroup.HolderCgroup) error
}

type kernel struct{ cgroups *cgroup.Host }

// NodeKernel is the Kernel of a real node.
func NodeKernel(cgroups *cgroup.Host) Kernel { return kernel{cgroups} }

func (kernel) Spawn(spec holder.Spec) (*holder.Child, error) { return holder.Spawn(wrapper.Path, spec) }

func (kernel) Alive(pid int, id string) bool { return holder.Alive(pid, id) }

func (kernel) Enter(pid int, oomScore int64, group cgroup.HolderCgroup) error {
	if err := os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), strconv.AppendInt(nil, oomScore, 10), 0); err != nil {
		return err
	}
	return group.Create(pid)
}

func (k kernel) Destroy(ctx context.Context, group cgroup.HolderCgroup) error {
	return errors.Join(k.cgroups.Destroy(ctx, group), unmountShm(k.ShmPath(group.ID)), gvisor.Sandbox{PodID: group.ID}.Remove())
}

const (
	shmDir = "/run/dockshim/shm"
	// ShmName is the mount's name in its pod's folder.
	ShmName = "shm"
)

func (kernel) ShmPath(id string) string { return filepath.Join(shmDir, id, ShmName) }

// MountShm uses the flags that Docker and containerd do, and their size unless another is given.
func (k kernel) MountShm(id string, size int64, spec holder.Spec) error {
	err := os.MkdirAll(k.ShmPath(id), 0o700)
	if err == nil {
		options := fmt.Sprintf("mode=1777,size=%d,uid=%d,gid=%d", cmp.Or(size, 64<<20), spec.UIDs.HostID, spec.GIDs.HostID)
		err = unix.Mount("shm", k.ShmPath(id), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, options)
	}
	if err == nil {
		err = seclabel.Copy(shmDir, k.ShmPath(id)) // A new file system inherits no label.
	}
	if err != nil {
		return fmt.Errorf("mount the pod's /dev/shm: %w", err)
	}
	return nil
}

func unmountShm(path string) error {
	_ = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // If it stays, the removal fails.
	for _, dir := range []string{path, filepath.Dir(path)} {
		if err := os.Remove(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("remove the pod's /dev/shm: %w", err)
		}
	}
	return nil
}
