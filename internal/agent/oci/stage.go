//go:build linux

package oci

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// Some of a container's mounts must be built first: id-mapped ones, and images. They are built on
// the stage, in a mount namespace that ends with `runc create`. The node never sees them, and nothing is left to clean up.
const (
	stageDir = Dir + "/stage"
	// stagedRoot is an empty folder on the node too, because `runc exec` starts in the path of a container's root.
	stagedRoot = stageDir + "/root"
)

// mountStage makes the stage a private mount, so that nothing mounted on it propagates.
func mountStage() error {
	if makePrivate(stageDir) != nil {
		if err := errors.Join(unix.Mount(stageDir, stageDir, "", unix.MS_BIND, ""), makePrivate(stageDir)); err != nil {
			return fmt.Errorf("mount %s: %w", stageDir, err)
		}
	}
	return errors.Join(os.MkdirAll(stagedRoot, 0o755), os.Chmod(stagedRoot, 0o755))
}

func makePrivate(path string) error { return unix.Mount("", path, "", unix.MS_PRIVATE, "") }

// enterStage leaves the other mounts' propagation as it is, since a volume may be bidirectional.
func enterStage() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	} else if err := makePrivate(stageDir); err != nil {
		return err
	}
	return unix.Mount("stage", stageDir, "tmpfs", 0, "mode=711")
}

// NeedsStage reports whether the container has such mounts. Building them changes a thread for good.
func (e *Edits) NeedsStage() bool {
	needed := e.Users != nil
	for _, m := range e.Mounts {
		needed = needed || len(m.Layers) > 0
	}
	return needed
}

// stageMounts builds what a container's edits ask for, and points its spec there.
func (e *Edits) stageMounts(f Folder, spec object) error {
	if !e.NeedsStage() {
		return nil
	}
	if err := unix.Unshare(unix.CLONE_FS); err != nil { // The other threads keep their working folder.
		return err
	}
	var userns *os.File
	if e.Users == nil {
		if err := enterStage(); err != nil {
			return fmt.Errorf("enter %s: %w", stageDir, err)
		}
	} else {
		var err error
		if userns, err = os.Open(NamespacePath(e.HolderPID, specs.UserNamespace)); err != nil {
			return err
		}
		defer userns.Close()
		if err := inside(spec, "root", func(root object) error { return e.stageRoot(f, root, userns) }); err != nil {
			return fmt.Errorf("id-map the container's root: %w", err)
		}
	}
	return change(spec, "mounts", func(mounts *[]object) error {
		for i, m := range *mounts {
			if err := e.stageMount(m, filepath.Join(stageDir, strconv.Itoa(i)), userns); err != nil {
				return fmt.Errorf("mount %s: %w", m.text("destination"), err)
			}
		}
		return nil
	})
}

// stageRoot enters the stage, and mounts the root there. A pod's own root can't reach Docker's folders.
func (e *Edits) stageRoot(f Folder, root object, userns *os.File) error {
	path := root.text("path")
	tree, err := cloneTree(path, userns)
	if err != nil {
		// Most kernels can't id-map an overlay, only its layers. The node's own mount is replaced, since
		// two overlays must not share a writable layer.
		if err := e.Users.replaceOverlay(path, f.Path(scratchDir), userns); err != nil {
			return err
		} else if tree, err = cloneTree(path, nil); err != nil {
			return err
		}
	}
	defer tree.Close()
	if err := enterStage(); err != nil {
		return fmt.Errorf("enter %s: %w", stageDir, err)
	}
	return errors.Join(attachTree(tree, stagedRoot), set(root, "path", stagedRoot))
}

func (e *Edits) stageMount(m object, at string, userns *os.File) error {
	edit, source := e.Mounts[m.text("destination")], m.text("source")
	if len(edit.Layers) > 0 {
		return stageImage(m, edit, at, userns)
	}
	isVolume := userns != nil && e.Users.VolumesDir != "" && strings.HasPrefix(source, e.Users.VolumesDir+"/")
	if edit.IDMap == "" && !isVolume {
		return nil
	}
	// We do this ourselves, since runc before 1.2 ignores a mount's mappings without a word.
	tree, err := cloneTree(source, userns)
	if err != nil && edit.IDMap == MapIfPossible {
		return nil
	} else if err != nil {
		return err
	}
	defer tree.Close()
	return errors.Join(attachTree(tree, at), set(m, "source", at))
}

// stageImage turns the placeholder that Docker was given into a read-only view of an image.
func stageImage(m object, edit Mount, at string, userns *os.File) error {
	// A read-only overlay needs two layers, and an image may have one.
	empty, scratch := at+".empty", at+".layers"
	if err := errors.Join(os.Mkdir(at, 0o755), os.Mkdir(empty, 0o755), os.Mkdir(scratch, 0o700)); err != nil {
		return err
	}
	if err := gatherLayers(scratch, append(edit.Layers, empty), userns); err != nil {
		return err
	} else if err := mountOverlay(at, scratch, len(edit.Layers)+1, nil); err != nil {
		return err
	}
	source, err := securejoin.SecureJoin(at, edit.SubPath) // A link in the image must not lead out of it.
	if err != nil {
		return err
	}
	options := append([]string{"rbind", "rprivate", "ro"}, edit.Options...)
	return errors.Join(set(m, "type", "bind"), set(m, "source", source), set(m, "options", options))
}

// cloneTree returns a copy of the mounts at a path, not yet attached anywhere. With a user namespace,
// the topmost is id-mapped.
func cloneTree(path string, userns *os.File) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	tree := os.NewFile(uintptr(fd), path)
	if userns == nil {
		return tree, nil
	}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(userns.Fd())}); err != nil {
		_ = tree.Close()
		return nil, fmt.Errorf("this kernel cannot id-map the file system of %s: %w", path, err)
	}
	return tree, nil
}

// attachTree mounts a copy at a path, which it makes.
func attachTree(tree *os.File, at string) error {
	info, err := tree.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.Mkdir(at, 0o755)
	} else {
		err = os.WriteFile(at, nil, 0o600)
	}
	if err != nil {
		return err
	}
	return unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, at, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
