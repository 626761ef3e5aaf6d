//go:build linux

package wrapper

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

const (
	// joinTimeout bounds the wait for a container that is joining a shim. It is well under the time after
	// which dockshim concludes that Docker has missed an exit.
	joinTimeout = 2 * time.Second
	joinPoll    = 5 * time.Millisecond
)

// KeepShim keeps the shim of a running container alive until release is called, so that another can join it.
//
// A shim ends when its last container is deleted, and a start that joins it at that moment fails. The deletion
// passes through the wrapper, which waits for this lock. Check that the container still runs after taking it.
func KeepShim(folder oci.Folder) (release func(), err error) {
	dir, err := lockContainer(folder, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	return func() {
		_ = unix.Flock(int(dir.Fd()), unix.LOCK_UN) // A child that is being started may have a copy of the descriptor.
		_ = dir.Close()
	}, nil
}

// awaitJoiners is the wrapper's side of KeepShim.
func awaitJoiners(folder oci.Folder) {
	for end := time.Now().Add(joinTimeout); time.Now().Before(end); time.Sleep(joinPoll) {
		dir, err := lockContainer(folder, unix.LOCK_EX)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			_ = dir.Close()
			return
		}
	}
}

func lockContainer(folder oci.Folder, how int) (*os.File, error) {
	dir, err := os.Open(string(folder))
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), how|unix.LOCK_NB); err != nil {
		_ = dir.Close()
		return nil, err
	}
	return dir, nil
}
