package network

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"
	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/host/proc"
)

const (
	// namespaceDir is where `ip netns`, and CNI agents that run in pods, look for namespaces.
	namespaceDir = "/var/run/netns"

	// orphanTimeout bounds the wait for a plugin that an earlier dockshim left running.
	orphanTimeout = 15 * time.Second
	orphanPoll    = 20 * time.Millisecond
)

// sharing keeps two pods from both mounting namespaceDir on itself.
var sharing sync.Mutex

// NamespacePath is where a sandbox's network namespace is pinned, from Add until Del.
func NamespacePath(id string) string { return filepath.Join(namespaceDir, "dockshim-"+id) }

// pin keeps a process's network namespace alive after it, so that DEL can clean up inside.
func pin(id string, pid int) error {
	if err := mountNamespace(NamespacePath(id), pid); err != nil {
		return fmt.Errorf("pin the network namespace of process %d: %w", pid, err)
	}
	return nil
}

func mountNamespace(path string, pid int) error {
	namespace, err := os.Open(proc.Path(pid, "ns/net"))
	if err != nil {
		return err
	}
	defer namespace.Close()
	source := fmt.Sprintf("/proc/self/fd/%d", namespace.Fd())
	// Were the pid reused, or from another PID namespace, CNI would rewire the host.
	if isHosts(source) {
		return errors.New("it is the host's own")
	}
	if proc.SameFile(source, path) {
		return nil
	}
	if err := shareNamespaceDir(); err != nil {
		return err
	}
	mountPoint, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o444)
	if err != nil {
		return err
	}
	_ = mountPoint.Close()
	return unix.Mount(source, path, "", unix.MS_BIND, "")
}

func isHosts(namespace string) bool {
	return proc.SameFile(namespace, "/proc/self/ns/net") || proc.SameFile(namespace, "/proc/thread-self/ns/net")
}

// shareNamespaceDir makes the folder a shared mount, as `ip netns` would. Were that done after a
// pin, it would hide a second copy of the pin that no one could unmount.
func shareNamespaceDir() error {
	sharing.Lock()
	defer sharing.Unlock()
	if err := os.MkdirAll(namespaceDir, 0o755); err != nil {
		return err
	}
	share := func() error { return unix.Mount("", namespaceDir, "", unix.MS_SHARED|unix.MS_REC, "") }
	if err := share(); !errors.Is(err, unix.EINVAL) {
		return err
	}
	if err := unix.Mount(namespaceDir, namespaceDir, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	return share()
}

// Pinned returns the ids of the sandboxes whose namespaces are pinned.
func Pinned() (ids []string) {
	paths, _ := filepath.Glob(NamespacePath(strings.Repeat("[0-9a-f]", 64)))
	for _, path := range paths {
		ids = append(ids, strings.TrimPrefix(path, NamespacePath("")))
	}
	return ids
}

// Unpin lets go of a sandbox's namespace. Del does that too.
func Unpin(id string) error {
	path := NamespacePath(id)
	for unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) == nil {
		continue // A pause that was restarted may have been pinned again.
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("unpin the network namespace: %w", err)
	}
	return nil
}

// lockNamespace opens a pinned namespace, or returns nil if there is none. Plugins inherit its
// lock, so if dockshim is killed during an ADD, the next one's DEL waits for that ADD to end.
func lockNamespace(ctx context.Context, id string) *os.File {
	namespace, err := os.Open(NamespacePath(id))
	if err != nil {
		return nil
	}
	fd := int(namespace.Fd())
	if fs := (unix.Statfs_t{}); unix.Fstatfs(fd, &fs) != nil || fs.Type != unix.NSFS_MAGIC {
		_ = namespace.Close()
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, orphanTimeout)
	defer cancel()
	for errors.Is(unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) && ctx.Err() == nil {
		time.Sleep(orphanPoll)
	}
	return namespace
}

// unlockNamespace also releases any daemon that a plugin started.
func unlockNamespace(namespace *os.File) {
	_ = unix.Flock(int(namespace.Fd()), unix.LOCK_UN)
	_ = namespace.Close()
}

// raiseLoopback is for a new namespace, whose loopback device is down.
func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// InNamespace calls f on a thread that has entered the network namespace at path. A socket that f
// makes stays in that namespace; a goroutine that it starts is not in it.
func InNamespace(path string, f func() error) error {
	return ns.WithNetNSPath(path, func(ns.NetNS) error { return f() })
}
