//go:build linux

package wrapper

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Dir is fixed, since nothing can tell the wrapper where to look. A reboot empties it, and ends every pod too.
	Dir = "/run/dockshim/hook"
	// Wrapper is a link to the small program, alone in its folder.
	Wrapper = Dir + "/bin/runc"

	// containersDir is root's alone, and has a folder for each container.
	containersDir = Dir + "/containers"
	editsFile     = "edits.json"
	deletedFile   = "deleted"

	// shimPatience bounds the wait for a container that is joining a shim. It is well under the time after
	// which dockshim concludes that Docker has missed an exit.
	shimPatience = 2 * time.Second
	shimPoll     = 5 * time.Millisecond
)

func containerPath(id string, elem ...string) string {
	return filepath.Join(containersDir, id, filepath.Join(elem...))
}

// Save replaces a container's edits in one step.
func Save(id string, e *Edits) error {
	text, err := json.Marshal(e)
	if err != nil {
		return err
	}
	path := containerPath(id, editsFile)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	} else if err := os.WriteFile(path+".next", text, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".next", path)
}

// Load refuses edits that it doesn't know in full: one that it passed over might be a restriction.
func Load(id string) (*Edits, error) {
	text, err := os.ReadFile(containerPath(id, editsFile))
	e := &Edits{}
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.DisallowUnknownFields()
		err = decoder.Decode(e)
	}
	if err == nil && len(e.Runtime) == 0 {
		err = errors.New("they name no runtime")
	}
	if err != nil {
		return nil, fmt.Errorf("container %s has no usable edits: %w", id, err)
	}
	return e, nil
}

// Remove forgets a container, if it is known.
func Remove(id string) error {
	// A wrapper that was killed may have left an image's layers mounted here, and RemoveAll would delete their files.
	scratch := containerPath(id, scratchDir)
	for unix.Unmount(scratch, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) == nil {
		continue
	}
	for _, path := range []string{scratch, stagedBundle(id)} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.RemoveAll(containerPath(id))
}

// Prune removes the unwanted containers' edits, but none that changed within the given time.
func Prune(grace time.Duration, unwanted func(id string) bool) (err error) {
	entries, _ := os.ReadDir(containersDir) // A node without the hook has no such folder.
	for _, entry := range entries {
		if !unwanted(entry.Name()) {
			continue
		}
		if info, statErr := entry.Info(); statErr == nil && time.Since(info.ModTime()).Abs() >= grace {
			err = errors.Join(err, Remove(entry.Name()))
		}
	}
	return err
}

// KeepShim keeps the shim of a running container alive until release is called, so that another can join it.
//
// A shim ends when its last container is deleted, and a start that joins it at that moment fails. The deletion
// passes through the wrapper, which waits for this lock. Check that the container still runs after taking it.
func KeepShim(id string) (release func(), err error) {
	dir, err := lockContainer(id, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	return func() {
		_ = unix.Flock(int(dir.Fd()), unix.LOCK_UN) // A child that is being started may have a copy of the descriptor.
		_ = dir.Close()
	}, nil
}

// awaitJoiners is the wrapper's side of KeepShim.
func awaitJoiners(id string) {
	for end := time.Now().Add(shimPatience); time.Now().Before(end); time.Sleep(shimPoll) {
		dir, err := lockContainer(id, unix.LOCK_EX)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			_ = dir.Close()
			return
		}
	}
}

func lockContainer(id string, how int) (*os.File, error) {
	dir, err := os.Open(containerPath(id))
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), how|unix.LOCK_NB); err != nil {
		_ = dir.Close()
		return nil, err
	}
	return dir, nil
}
