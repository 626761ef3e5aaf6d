package cri

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/coreos/go-systemd/v22/activation"

	"github.com/dockshim/dockshim/internal/calls"
)

// Listen opens an endpoint: unix:///path, a bare path, or fd:// for the socket that systemd passed.
//
// Whoever can connect can run anything as root, so a socket made here is its owner's alone. It
// replaces one that nobody listens on, and nothing else.
func Listen(ctx context.Context, endpoint string) (net.Listener, error) {
	var listener net.Listener
	var err error
	switch scheme, address, hasScheme := strings.Cut(endpoint, "://"); {
	case !hasScheme:
		listener, err = listenUnix(ctx, endpoint)
	case scheme == "unix":
		listener, err = listenUnix(ctx, address)
	case scheme == "fd":
		listener, err = inherit(address)
	default:
		err = errors.New("the endpoint must be unix:///path or fd://")
	}
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", endpoint, err)
	}
	return listener, nil
}

func listenUnix(ctx context.Context, path string) (net.Listener, error) {
	// An abstract socket has no permissions.
	if path == "" || strings.HasPrefix(path, "@") {
		return nil, errors.New("the socket needs a path")
	}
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
func inherit(descriptor string) (net.Listener, error) {
	const firstDescriptor = 3
	listeners, err := activation.Listeners()
	if err != nil {
		return nil, err
	}
	for i, listener := range listeners {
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
