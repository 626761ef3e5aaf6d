package oci

import (
	"path"
	"strings"
)

// CgroupPath returns the cgroup that an OCI spec's cgroupsPath names. For systemd that is slice:prefix:name.
func CgroupPath(inSpec string, systemd bool) string {
	parts := strings.Split(inSpec, ":")
	if !systemd || len(parts) != 3 {
		return path.Join("/", inSpec)
	}
	slice, unit := parts[0], parts[1]+"-"+parts[2]+".scope"
	if slice == "" {
		slice = "system.slice"
	}
	if strings.HasSuffix(parts[2], ".slice") {
		unit = parts[2]
	}
	// A slice's name spells its ancestry: a-b.slice is a child of a.slice.
	cgroup, ancestry := "/", ""
	for word := range strings.FieldsFuncSeq(strings.TrimSuffix(slice, ".slice"), func(r rune) bool { return r == '-' }) {
		cgroup, ancestry = path.Join(cgroup, ancestry+word+".slice"), ancestry+word+"-"
	}
	return path.Join(cgroup, unit)
}
