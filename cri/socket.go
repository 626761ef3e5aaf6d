package cri

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/coreos/go-systemd/v22/activation"
	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/host/proc"
)

// Listen opens an endpoint: unix:///path, a bare path, or fd:// for the socket that systemd passed.
// If systemd has passed the very socket that a path names, that one is used.
//
// Whoever can connect can run anything as root, so a socket made here is its owner's alone. It
// replaces one that nobody listens on, and nothing else.
func Listen(ctx context.Context, endpoint string) (net.Listener, error) {
	listener, err := listen(ctx, endpoint)
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", endpoint, err)
	}
	return listener, nil
}

func listen(ctx context.Context, endpoint string) (net.Listener, error) {
	passed, err := activation.Listeners()
	if err != nil {
		return nil, err
	}
	if descriptor, inherited := strings.CutPrefix(endpoint, "fd://"); inherited {
		return inherit(passed, descriptor)
	}
	path, err := SocketPath(endpoint)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(passed, func(listener net.Listener) bool { return isAt(listener, path) }); i >= 0 {
		return passed[i], nil
	}
	return listenUnix(ctx, path)
}

// SocketPath returns the file that an endpoint names, or "" for fd://.
func SocketPath(endpoint string) (string, error) {
	switch path := strings.TrimPrefix(endpoint, "unix://"); {
	case strings.HasPrefix(endpoint, "fd://"):
		return "", nil
	case strings.Contains(path, "://"):
		return "", errors.New("the endpoint must be unix:///path or fd://")
	case path == "" || strings.HasPrefix(path, "@"): // An abstract socket has no permissions.
		return "", errors.New("the socket needs a path")
	default:
		return path, nil
	}
}

// isAt asks the kernel for the file that a listener is bound to. Its address is not enough: /var/run and /run
// name one file, and cri-dockerd replaces systemd's file with its own, after which nobody can reach systemd's socket.
func isAt(listener net.Listener, path string) (same bool) {
	const openBoundFile = unix.SIOCPROTOPRIVATE // SIOCUNIXFILE
	socket, isUnix := listener.(*net.UnixListener)
	if !isUnix {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) {
		if file, err := unix.IoctlRetInt(int(fd), openBoundFile); err == nil {
			same = proc.SameFile("/proc/self/fd/"+strconv.Itoa(file), path)
			_ = unix.Close(file)
		}
	})
	return same
}

func listenUnix(ctx context.Context, path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	if err := removeStale(ctx, path); err != nil {
		return nil, err
	}
	// The file takes its mode from the unbound socket, so it is never open to others, even briefly.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var chmodErr error
		err := raw.Control(func(fd uintptr) { chmodErr = syscall.Fchmod(int(fd), 0o600) })
		return errors.Join(err, chmodErr)
	}}
	return config.Listen(ctx, "unix", path)
}

func removeStale(ctx context.Context, path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("the path exists and is not a socket")
	}
	if calls.WaitForRelease(func() bool {
		var conn net.Conn
		if conn, err = new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
			_ = conn.Close()
		}
		return err == nil
	}) {
		return errors.New("another runtime is already running on it")
	}
	if !errors.Is(err, syscall.ECONNREFUSED) {
		return err
	}
	return os.Remove(path)
}

// inherit takes the first socket that systemd passed, or the one with the given descriptor.
func inherit(passed []net.Listener, descriptor string) (net.Listener, error) {
	const firstDescriptor = 3
	for i, listener := range passed {
		if descriptor != "" && descriptor != "*" && descriptor != strconv.Itoa(firstDescriptor+i) {
			continue
		}
		if _, isUnix := listener.(*net.UnixListener); !isUnix {
			return nil, errors.New("the socket that systemd passed is not a unix socket")
		}
		return listener, nil
	}
	return nil, errors.New("systemd passed no such socket: start the .socket unit, or use unix:///path")
}
