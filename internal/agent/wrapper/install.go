//go:build linux

package wrapper

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/oci"
)

// Install prepares oci.Dir, and points Path and the monitors' link at the shim binary.
func Install(program string) error {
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
