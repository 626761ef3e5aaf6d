//go:build linux

package wrapper

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/oci"
)

// Install prepares oci.Dir, and points Path and the monitors' link at the shim binary.
//
// It uses a copy in copyDir where that can be run. Then a package can replace or remove the program
// under running pods, and the wrapper is never older than the edits that it reads.
func Install(program, copyDir string) error {
	if copied := filepath.Join(copyDir, filepath.Base(program)); copyProgram(program, copied) == nil {
		program = copied
	}
	if err := errors.Join(oci.PrepareNode(), os.MkdirAll(string(control.NodeHome.Statuses()), 0o700),
		os.MkdirAll(filepath.Dir(Path), 0o755), os.Chmod(filepath.Dir(Path), 0o755)); err != nil {
		return err
	}
	return errors.Join(link(program, Path), link(program, control.NodeHome.Program()))
}

func link(program, path string) error {
	const next = oci.Dir + "/link.next"
	_ = os.Remove(next)
	if err := os.Symlink(program, next); err != nil {
		return err
	}
	return os.Rename(next, path)
}

func copyProgram(from, to string) error {
	want, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if have, _ := os.ReadFile(to); !bytes.Equal(have, want) {
		next := to + ".next"
		err := errors.Join(os.MkdirAll(filepath.Dir(to), 0o700), os.WriteFile(next, want, 0o700), os.Chmod(next, 0o755))
		if err == nil {
			err = os.Rename(next, to)
		}
		if err != nil {
			_ = os.Remove(next)
			return err
		}
	}
	return unix.Access(to, unix.X_OK) // This fails on a file system that is mounted noexec.
}
