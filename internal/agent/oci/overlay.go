//go:build linux

package oci

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// scratchDir is where a root's layers are gathered, for the moment that it takes to mount them.
const scratchDir = "layers"

// overlay is the make-up of an overlay mount.
type overlay struct {
	lower   []string // The topmost comes first.
	upper   string
	options []string // All but those that name the lower layers.
}

// parseOverlay reads a mount's options. With many layers, both of Docker's stores name them from their own folder.
func parseOverlay(mountPoint, options string) (o overlay) {
	var work string
	for option := range strings.SplitSeq(options, ",") {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "lowerdir", "lowerdir+":
			o.lower = append(o.lower, strings.Split(value, ":")...)
		case "upperdir":
			o.upper = value
		case "workdir":
			work = value
		case "rw", "ro", "seclabel": // The kernel shows these, but they are not the overlay's.
		default:
			o.options = append(o.options, option)
		}
	}
	store := filepath.Dir(filepath.Dir(o.upper))
	if !filepath.IsAbs(store) {
		store = filepath.Dir(filepath.Dir(mountPoint))
	}
	inStore := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(store, path)
	}
	for i, layer := range o.lower {
		o.lower[i] = inStore(layer)
	}
	o.upper = inStore(o.upper)
	o.options = append(o.options, "upperdir="+o.upper, "workdir="+inStore(work))
	return o
}

// replaceOverlay swaps Docker's mount of a root for one whose layers are id-mapped. Docker later unmounts it as its own.
func (u *Users) replaceOverlay(path, scratch string, userns *os.File) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(path))
	if err != nil {
		return err
	} else if len(mounts) == 0 || mounts[0].FSType != "overlay" {
		return fmt.Errorf("%s is not an overlay, and this kernel cannot id-map it", path)
	}
	o := parseOverlay(path, mounts[0].VFSOptions)

	if err := os.MkdirAll(scratch, 0o700); err != nil {
		return err
	} else if err := unix.Mount("layers", scratch, "tmpfs", 0, "mode=700"); err != nil {
		return err
	}
	defer func() { _ = unix.Unmount(scratch, unix.MNT_DETACH) }()
	if err := errors.Join(makePrivate(scratch), gatherLayers(scratch, o.lower, userns)); err != nil {
		return err
	}
	if err := unix.Unmount(path, unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount %s: %w", path, err)
	}
	// An overlay with an id-mapped writable layer is read-only, so that layer's owners are really changed.
	if err := filepath.WalkDir(o.upper, u.shiftOwner); err != nil {
		return err
	}
	return mountOverlay(path, scratch, len(o.lower), o.options)
}

func (u *Users) shiftOwner(path string, _ fs.DirEntry, err error) error {
	var stat unix.Stat_t
	if err = errors.Join(err, unix.Lstat(path, &stat)); err != nil {
		return err
	}
	shift := func(id uint32, m specs.LinuxIDMapping) int {
		if id < m.Size {
			id += m.HostID
		}
		return int(id)
	}
	return os.Lchown(path, shift(stat.Uid, u.UIDs), shift(stat.Gid, u.GIDs))
}

// gatherLayers mounts each layer in a folder, under its number. A mount's options must fit in one page,
// and full paths would not.
func gatherLayers(dir string, layers []string, userns *os.File) error {
	for i, layer := range layers {
		tree, err := cloneTree(layer, userns)
		if err != nil {
			return err
		}
		if err := errors.Join(attachTree(tree, filepath.Join(dir, strconv.Itoa(i))), tree.Close()); err != nil {
			return err
		}
	}
	return nil
}

// mountOverlay mounts the layers that gatherLayers put in a folder.
func mountOverlay(at, dir string, count int, options []string) error {
	names := make([]string, count)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	err := os.Chdir(dir)
	if err != nil {
		return err
	}
	data := strings.Join(append(options, "lowerdir="+strings.Join(names, ":")), ",")
	if err = unix.Mount("overlay", at, "overlay", 0, data); err != nil {
		err = fmt.Errorf("mount an overlay with %s: %w", data, err)
	}
	return errors.Join(err, os.Chdir("/"))
}
