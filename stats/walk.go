package stats

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"golang.org/x/sys/unix"
)

const (
	// openDepth is how many levels of a tree keep their folder open.
	openDepth = 32
	// maxHardLinks bounds the memory for counting a hard-linked file once.
	// Past it a file counts for each of its names: too much, never too little.
	maxHardLinks = 1 << 18
	openFolder   = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
)

// A walker adds up a tree that a container may be changing, in bad faith too.
// It works by descriptor, so it never follows a symlink and no path is too
// long; it stays on one mount; and it holds a bounded number of descriptors and
// one block of names for each level, however deep or wide the tree.
type walker struct {
	usage  layerUsage
	device uint64
	linked map[uint64]struct{}
	stack  []folder
	buf    [8 << 10]byte
}

// folder is one level of the walk.
type folder struct {
	fd     int // -1 while the walk is below it and it is deeper than openDepth
	inode  uint64
	offset int64    // where to go on reading after it is opened again
	names  []string // read, and not yet visited
}

// diskUsage returns the bytes allocated under dir, and the inodes, as du does.
func diskUsage(ctx context.Context, dir string) (layerUsage, error) {
	fd, err := unix.Open(dir, openFolder, 0)
	if err != nil {
		return layerUsage{}, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	w := &walker{stack: []folder{{fd: fd}}, linked: map[uint64]struct{}{}}
	defer func() {
		for len(w.stack) > 0 {
			w.pop()
		}
	}()
	root, err := statAt(fd, "")
	if err != nil {
		return layerUsage{}, &fs.PathError{Op: "statx", Path: dir, Err: err}
	}
	w.device = unix.Mkdev(root.Dev_major, root.Dev_minor)
	w.count(&root)
	for len(w.stack) > 0 && err == nil {
		err = w.step(ctx)
	}
	return w.usage, err
}

// step visits the next name in the deepest folder, or leaves that folder.
func (w *walker) step(ctx context.Context) error {
	top := &w.stack[len(w.stack)-1]
	if len(top.names) == 0 {
		n, err := unix.ReadDirent(top.fd, w.buf[:])
		if n <= 0 {
			w.ascend()
			return unlessVanished(err)
		}
		_, _, top.names = unix.ParseDirent(w.buf[:n], -1, nil)
		return ctx.Err()
	}
	name := top.names[0]
	top.names = top.names[1:]
	stat, err := statAt(top.fd, name)
	if err != nil {
		return unlessVanished(err)
	}
	if unix.Mkdev(stat.Dev_major, stat.Dev_minor) != w.device || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return nil
	}
	w.count(&stat)
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return nil
	}
	fd, err := unix.Openat(top.fd, name, openFolder, 0)
	if err != nil {
		return unlessVanished(err)
	}
	if len(w.stack) > openDepth {
		top.offset, err = unix.Seek(top.fd, 0, io.SeekCurrent)
		_ = unix.Close(top.fd)
		top.fd = -1
	}
	w.stack = append(w.stack, folder{fd: fd, inode: stat.Ino})
	return err
}

// ascend leaves the deepest folder. A parent that was closed is opened again
// through "..". If that leads elsewhere, the folder was moved: the walk then
// gives up the closed levels, so that it can never climb out of the tree.
func (w *walker) ascend() {
	if n := len(w.stack); n > 1 && w.stack[n-2].fd < 0 {
		parent := &w.stack[n-2]
		if fd, err := unix.Openat(w.stack[n-1].fd, "..", openFolder, 0); err == nil {
			stat, errStat := statAt(fd, "")
			if _, err := unix.Seek(fd, parent.offset, io.SeekStart); err == nil && errStat == nil && stat.Ino == parent.inode {
				parent.fd = fd
			} else {
				_ = unix.Close(fd)
			}
		}
	}
	for w.pop(); len(w.stack) > 0 && w.stack[len(w.stack)-1].fd < 0; {
		w.pop()
	}
}

func (w *walker) pop() {
	if fd := w.stack[len(w.stack)-1].fd; fd >= 0 {
		_ = unix.Close(fd)
	}
	w.stack = w.stack[:len(w.stack)-1]
}

func (w *walker) count(stat *unix.Statx_t) {
	if stat.Nlink > 1 && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		if _, seen := w.linked[stat.Ino]; seen {
			return
		}
		if len(w.linked) < maxHardLinks {
			w.linked[stat.Ino] = struct{}{}
		}
	}
	w.usage.bytes += stat.Blocks * 512
	w.usage.inodes++
}

func statAt(dir int, name string) (stat unix.Statx_t, err error) {
	const (
		flags = unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_STATX_DONT_SYNC
		mask  = unix.STATX_TYPE | unix.STATX_NLINK | unix.STATX_INO | unix.STATX_BLOCKS
	)
	err = unix.Statx(dir, name, flags, mask, &stat)
	return stat, err
}

// unlessVanished drops the errors of a name that was removed or replaced under us.
func unlessVanished(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil
	}
	return err
}
