package cgroup

import (
	"errors"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// descriptorBudget leaves most of the process's descriptors to its other work,
// and bounds the kernel's memory: it keeps a page for each open cgroup file.
func descriptorBudget() int64 {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return 0
	}
	return int64(min(limit.Cur/4, 4096))
}

// take takes one descriptor from a budget, unless that is spent.
func take(budget *atomic.Int64) bool {
	if budget.Add(-1) < 0 {
		budget.Add(1)
		return false
	}
	return true
}

// A File is a file of /proc that is polled beside the cgroups. Like theirs, it
// stays open while the Host's budget lasts. It is safe for concurrent use.
type File struct {
	host *Host
	path string

	mu     sync.Mutex
	fd     int // -1 if none is held
	closed bool
}

// File does no I/O. Close the result.
func (h *Host) File(path string) *File { return &File{host: h, path: path, fd: -1} }

// Read reads all of the file into buf. After Close its error matches fs.ErrNotExist.
func (f *File) Read(buf []byte) ([]byte, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.closed:
		return nil, fs.ErrNotExist
	case f.fd >= 0:
	case !take(&f.host.spareFDs):
		return ReadFile(f.path, buf)
	default:
		var err error
		if f.fd, err = openAt(unix.AT_FDCWD, f.path); err != nil {
			f.host.spareFDs.Add(1)
			return nil, err
		}
	}
	return readAll(f.fd, f.path, buf)
}

// Close releases the descriptor, for good.
func (f *File) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fd >= 0 {
		_ = unix.Close(f.fd)
		f.host.spareFDs.Add(1)
	}
	f.fd, f.closed = -1, true
}

// ReadFile reads a file of /proc or /sys into buf, growing it as needed. It
// makes less than half the system calls of os.ReadFile.
func ReadFile(file string, buf []byte) ([]byte, error) { return readFileAt(unix.AT_FDCWD, file, buf) }

func readFileAt(dir int, file string, buf []byte) ([]byte, error) {
	fd, err := openAt(dir, file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }()
	return readAll(fd, file, buf)
}

func openAt(dir int, file string) (int, error) {
	fd, err := unix.Openat(dir, file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: file, Err: err}
	}
	return fd, nil
}

// readAll starts at offset 0, which makes the kernel render the file afresh.
func readAll(fd int, file string, buf []byte) ([]byte, error) {
	for buf = buf[:0]; ; {
		buf = slices.Grow(buf, 256)
		switch n, err := unix.Pread(fd, buf[len(buf):cap(buf)], int64(len(buf))); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, &fs.PathError{Op: "read", Path: file, Err: err}
		case n == 0:
			return buf, nil
		default:
			buf = buf[:len(buf)+n]
		}
	}
}
