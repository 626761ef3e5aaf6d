//go:build linux

package holder

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// mountPoint only has to exist on the node. What the holder mounts there is its own.
const mountPoint = "/proc"

// Hold is the holder's side of Confine. It returns only if it fails.
//
// It must run on the locked main thread. Each step changes that thread alone, and the last one ends the others.
func Hold() error {
	var spec Spec
	if err := json.NewDecoder(os.Stdin).Decode(&spec); err != nil {
		return err
	}
	if err := spec.setUpPod(); err != nil {
		return err
	}
	if err := closeAllOnExec(); err != nil {
		return fmt.Errorf("close descriptors: %w", err)
	}
	// The cgroup namespace is rooted here, in the holder's own cgroup, so /proc/1/ns/cgroup leads nowhere else.
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	// Without this, the mounts and the unmount below would happen on the node too.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w", err)
	}
	sleeperDir, err := writeSleeper()
	if err != nil {
		return fmt.Errorf("write the sleeper: %w", err)
	}
	if err := enterEmptyRoot(); err != nil {
		return fmt.Errorf("enter an empty root: %w", err)
	}
	if err := dropPrivileges(spec.UID, spec.GID); err != nil {
		return fmt.Errorf("drop privileges: %w", err)
	}
	return fmt.Errorf("become the sleeper: %w", becomeSleeper(sleeperDir))
}

func (s Spec) setUpPod() error {
	if s.Hostname != "" {
		if err := unix.Sethostname([]byte(s.Hostname)); err != nil {
			return fmt.Errorf("hostname: %w", err)
		}
	}
	if s.Domainname != "" {
		if err := unix.Setdomainname([]byte(s.Domainname)); err != nil {
			return fmt.Errorf("linux.sysctls[kernel.domainname]: %w", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Sysctls)) {
		if err := os.WriteFile(filepath.Join("/proc/sys", name), []byte(s.Sysctls[name]), 0); err != nil {
			return fmt.Errorf("linux.sysctls: %w", err)
		}
	}
	return nil
}

// closeAllOnExec covers those that dockshim itself inherited, and standard input and output.
func closeAllOnExec() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil {
			unix.CloseOnExec(fd)
		}
	}
	return err
}

// enterEmptyRoot leaves the mount namespace with one read-only mount. A chroot would not do: the
// node's mounts would stay within reach of /proc/1/ns/mnt, and could never be released.
func enterEmptyRoot() error {
	const flags = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := unix.Mount("empty", mountPoint, "tmpfs", flags, "mode=555"); err != nil {
		return err
	} else if err := unix.Chdir(mountPoint); err != nil {
		return err
	}
	// This stacks the old root on the new one, and the unmount takes it off.
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	} else if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return unix.Chdir("/")
}

func dropPrivileges(uid, gid uint32) error {
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // That was the last one that this kernel knows.
		} else if err != nil {
			return err
		}
	}
	if err := unix.Setgroups(nil); err != nil {
		return err
	} else if err := unix.Setresgid(int(gid), int(gid), int(gid)); err != nil {
		return err
	} else if err := unix.Setresuid(int(uid), int(uid), int(uid)); err != nil {
		return err
	}
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		return err
	}
	return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
}
