//go:build linux

package oci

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
	// NodeStore is the Store of a real node.
	NodeStore Store = Dir + "/containers"

	editsFile = "edits.json"
)

// Store is a folder that only root can enter, with a Folder for each container that has edits.
type Store string

// Folder is named by its container's id. It holds the edits, and what is noted at the container's start.
type Folder string

// Folder need not exist yet.
func (s Store) Folder(id string) Folder { return Folder(filepath.Join(string(s), id)) }

// ID is the container's.
func (f Folder) ID() string { return filepath.Base(string(f)) }

// Path is that of a file in the folder.
func (f Folder) Path(name string) string { return filepath.Join(string(f), name) }

// PrepareNode makes Dir and NodeStore.
func PrepareNode() error {
	// The root of a pod's user namespace must be able to reach the stage, whatever our umask.
	for _, dir := range []string{filepath.Dir(Dir), Dir, stageDir} {
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
			return err
		}
	}
	return errors.Join(os.MkdirAll(string(NodeStore), 0o700), os.Chmod(string(NodeStore), 0o700), mountStage())
}

// Save replaces a container's edits in one step.
func (f Folder) Save(e *Edits) error { return f.write(e, ".next", os.Rename) }

// Restore is Save for edits that may be older than any that are there, or are saved meanwhile.
func (f Folder) Restore(e *Edits) error {
	return f.write(e, fmt.Sprint(".", time.Now().UnixNano()), func(from, to string) error {
		if err := errors.Join(os.Link(from, to), os.Remove(from)); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	})
}

func (f Folder) write(e *Edits, suffix string, place func(from, to string) error) error {
	text, err := json.Marshal(e)
	if err != nil {
		return err
	}
	path := f.Path(editsFile)
	if err := errors.Join(os.MkdirAll(string(f), 0o700), os.WriteFile(path+suffix, text, 0o600)); err != nil {
		return err
	}
	return place(path+suffix, path)
}

// HasEdits doesn't read them.
func (f Folder) HasEdits() bool {
	_, err := os.Lstat(f.Path(editsFile))
	return err == nil
}

// Exists is false once dockshim has removed the container.
func (f Folder) Exists() bool {
	_, err := os.Lstat(string(f))
	return !os.IsNotExist(err)
}

// Load refuses edits that it doesn't know in full: one that it passed over might be a restriction.
func (f Folder) Load() (*Edits, error) {
	text, err := os.ReadFile(f.Path(editsFile))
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
		return nil, fmt.Errorf("container %s has no usable edits: %w", f.ID(), err)
	}
	return e, nil
}

// Remove forgets a container, if it is known.
func (f Folder) Remove() error {
	// A monitor or wrapper that was killed may have left an image's layers mounted here, and RemoveAll would delete their files.
	scratch := f.Path(scratchDir)
	for unix.Unmount(scratch, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) == nil {
		continue
	}
	for _, path := range []string{scratch, stagedBundle(f)} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.RemoveAll(string(f))
}

// Prune removes the unwanted containers' edits, but none that changed within the given time.
func (s Store) Prune(grace time.Duration, unwanted func(id string) bool) (err error) {
	entries, _ := os.ReadDir(string(s)) // A node without monitors has no such folder.
	for _, entry := range entries {
		if !unwanted(entry.Name()) {
			continue
		}
		if info, statErr := entry.Info(); statErr == nil && time.Since(info.ModTime()).Abs() >= grace {
			err = errors.Join(err, s.Folder(entry.Name()).Remove())
		}
	}
	return err
}
