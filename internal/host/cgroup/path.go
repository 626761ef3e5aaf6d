package cgroup

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	runcsystemd "github.com/opencontainers/cgroups/systemd"
)

// Driver says who makes the cgroups of containers. The values are Docker's.
type Driver string

// The drivers that Docker and the kubelet have in common.
const (
	Cgroupfs Driver = "cgroupfs"
	Systemd  Driver = "systemd"
)

// A slice's name spells its ancestry: a-b.slice is a child of a.slice.
var sliceName = regexp.MustCompile(`^([\w:.\\]+(-[\w:.\\]+)*|-)\.slice$`)

// DockerParent turns a CRI cgroup parent into what Docker's CgroupParent
// takes. A parent in the other driver's style is refused: Docker would accept
// some, and build a hierarchy that the kubelet does not watch.
func DockerParent(d Driver, criParent string) (string, error) {
	if criParent == "" {
		return "", nil
	}
	refuse := func(why string) (string, error) {
		return "", fmt.Errorf("cgroup_parent %q %s: %w", criParent, why, errdefs.ErrInvalidArgument)
	}
	if slices.Contains(strings.Split(criParent, "/"), "..") || strings.ContainsAny(criParent, "\x00\n") {
		return refuse(`holds "..", a NUL or a newline`)
	}
	clean := path.Clean(criParent)
	if d == Systemd {
		slice := path.Base(clean)
		if !sliceName.MatchString(slice) {
			return refuse("is not a systemd slice, and Docker's cgroup driver is systemd")
		}
		if full := ParentPath(d, slice); clean != slice && path.Join("/", clean) != full {
			return refuse("is not where systemd keeps that slice, " + full)
		}
		return slice, nil
	}
	if strings.HasSuffix(clean, ".slice") {
		return refuse("is a systemd slice, and Docker's cgroup driver is " + string(d))
	}
	if !path.IsAbs(clean) {
		return refuse("is not an absolute path")
	}
	return clean, nil
}

// ParentPath returns the cgroup that a CgroupParent names. For an empty one
// that is Docker's default, unless dockerd runs with --cgroup-parent.
func ParentPath(d Driver, dockerParent string) string {
	switch {
	case dockerParent == "" && d == Systemd:
		return "/system.slice"
	case dockerParent == "":
		return "/docker"
	case d != Systemd:
		return path.Join("/", dockerParent)
	}
	full, err := runcsystemd.ExpandSlice(dockerParent)
	if err != nil { // runc refuses such a parent too, so no container is under it.
		return path.Join("/", dockerParent)
	}
	return full
}

// ContainerPath returns the cgroup that Docker gives a container.
func ContainerPath(d Driver, dockerParent, id string) string {
	if d == Systemd {
		id = "docker-" + id + ".scope"
	}
	return path.Join(ParentPath(d, dockerParent), id)
}
