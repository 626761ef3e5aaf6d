package pod

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/holder"
)

const (
	shmDir = "/run/dockshim/shm"
	// ShmName is the mount's name in its pod's folder.
	ShmName = "shm"
)

func shmParent(id string) string { return filepath.Join(shmDir, id) }

// ShmPath is the /dev/shm of a pod whose holder is a process. Docker supplies that of a pause container.
func ShmPath(id string) string { return filepath.Join(shmParent(id), ShmName) }

// mountShm uses the flags that Docker and containerd do, and their size unless another is given.
func mountShm(id string, size int64, spec holder.Spec) error {
	err := os.MkdirAll(ShmPath(id), 0o700)
	if err == nil {
		options := fmt.Sprintf("mode=1777,size=%d,uid=%d,gid=%d", cmp.Or(size, 64<<20), spec.UIDs.HostID, spec.GIDs.HostID)
		err = unix.Mount("shm", ShmPath(id), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, options)
	}
	if err != nil {
		return fmt.Errorf("mount the pod's /dev/shm: %w", err)
	}
	return nil
}

func unmountShm(id string) error {
	_ = unix.Unmount(ShmPath(id), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // If it stays, the removal fails.
	for _, dir := range []string{ShmPath(id), shmParent(id)} {
		if err := os.Remove(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("remove the pod's /dev/shm: %w", err)
		}
	}
	return nil
}
