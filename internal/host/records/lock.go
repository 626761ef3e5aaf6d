package records

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/calls"
)

// Lock holds a folder until the file is closed or the process ends.
func Lock(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if calls.WaitForRelease(func() bool {
		err = unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		return errors.Is(err, unix.EWOULDBLOCK)
	}) {
		err = errors.New("another dockshim is already running on it")
	}
	if err != nil {
		_ = folder.Close()
		return nil, err
	}
	return folder, nil
}
