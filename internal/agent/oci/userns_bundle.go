//go:build linux

package oci

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// An OCI hook is told the path of its container's bundle, and NVIDIA's read the spec there. A createContainer hook
// runs as the root of the pod's user namespace, which can't enter Docker's folders. Opening those would open them
// to the node's users too. So the runtime of such a pod is given a second bundle, which only root can reach from the node.

// bundleDir is that bundle, in the container's folder.
const bundleDir = "bundle"

// stagedBundle is its path for the runtime and the hooks. On the stage it is a mount, and on the node a link.
func stagedBundle(f Folder) string { return filepath.Join(stageDir, f.ID()) }

// linkBundle serves the hooks that run after `runc create`, when the stage is gone. Call it before entering the stage.
func linkBundle(f Folder) error {
	if err := os.Symlink(f.Path(bundleDir), stagedBundle(f)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// stageBundle copies the edited spec from Docker's bundle, and lets the group of the pod's root read it on the stage.
func (u *Users) stageBundle(f Folder, dockersBundle string) error {
	spec, err := os.ReadFile(filepath.Join(dockersBundle, specFile))
	if err != nil {
		return err
	}
	dir := f.Path(bundleDir)
	return errors.Join(
		os.MkdirAll(dir, 0o750),
		os.Chown(dir, 0, int(u.GIDs.HostID)),
		os.WriteFile(filepath.Join(dir, specFile), spec, 0o644),
		os.Mkdir(stagedBundle(f), 0o700),
		unix.Mount(dir, stagedBundle(f), "", unix.MS_BIND, ""),
	)
}
