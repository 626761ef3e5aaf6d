// Package oci holds the edits that have the last word on a container's OCI spec, between Docker and runc.
//
// Docker's API can't name a namespace by its path, id-map a mount, or add what an NRI plugin asks for. So dockshim
// leaves such Edits in the container's Folder, and they are applied to the spec that Docker writes.
package oci

import (
	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// Dir is fixed, since nothing can tell the shim binary where to look. A reboot empties it, and ends every pod too.
const Dir = "/run/dockshim/hook"

// Guard is a sysctl that no kernel has. Each container that needs edits is created with it, and only
// applying them removes it. So runc refuses a container that reaches it by any other way.
const Guard = "dockshim.unedited"

// Runc is both the program and Docker's name for the runtime that every Docker has.
const Runc = "runc"

// Edits are all that Docker's API can't say about one container. A later release must be able to read them.
type Edits struct {
	// Runtime is the program that Docker would have run, with its first arguments.
	Runtime       []string `json:"runtime"`
	SystemdCgroup bool     `json:"systemdCgroup,omitempty"`
	// Monitor is nil for a container that an earlier release made.
	Monitor *Monitor `json:"monitor,omitempty"`
	// ShimGroup is only read, from the edits of release fa87c66. It has no effect.
	ShimGroup string `json:"shimGroup,omitempty"`

	// The container joins these namespaces of its pod's holder.
	PodID     string                     `json:"podID"`
	HolderPID int                        `json:"holderPID"`
	Join      []specs.LinuxNamespaceType `json:"join,omitempty"`
	// InPause means that the holder is a pause container, whose namespaces Docker has the container join.
	InPause bool `json:"inPause,omitempty"`
	// Users is set for a pod with a user namespace.
	Users *Users `json:"users,omitempty"`
	// GVisor is set for a pod with such a sandbox. The container then joins that, and none of the holder's namespaces.
	GVisor *GVisor `json:"gvisor,omitempty"`

	Mounts  map[string]Mount `json:"mounts,omitempty"` // By their path in the container.
	Ambient []string         `json:"ambient,omitempty"`
	Limits  Limits           `json:"limits,omitzero"`

	BlockIO     *specs.LinuxBlockIO `json:"blockIO,omitempty"`
	DeviceOwner *DeviceOwner        `json:"deviceOwner,omitempty"`
	// CgroupWritable lets it make cgroups below its own.
	CgroupWritable bool `json:"cgroupWritable,omitempty"`

	// CDIDevices are the names that the kubelet gave. What they add is in the Adjustment.
	CDIDevices []string   `json:"cdiDevices,omitempty"`
	Adjustment Adjustment `json:"adjustment,omitzero"`
}

// Monitor is what the monitor of a container's pod must know of it.
type Monitor struct {
	LogPath string `json:"logPath,omitempty"` // Empty if its output is not to be kept.
}

// Users describes a pod's user namespace.
type Users struct {
	UIDs specs.LinuxIDMapping `json:"uids"`
	GIDs specs.LinuxIDMapping `json:"gids"`
	// VolumesDir holds the volumes that Docker makes for an image's VOLUME. They are id-mapped too.
	VolumesDir string `json:"volumesDir,omitempty"`
}

// DeviceOwner is who gets the devices at and below some paths in the container. An id of 0 leaves the node's.
type DeviceOwner struct {
	UID   uint32   `json:"uid,omitempty"`
	GID   uint32   `json:"gid,omitempty"`
	Paths []string `json:"paths"`
}

// Mount changes one of the mounts in Docker's spec, or one that the Adjustment adds.
type Mount struct {
	Options []string `json:"options,omitempty"` // They are added to Docker's.
	IDMap   IDMap    `json:"idMap,omitempty"`
	// Layers, if any, replace the mount with an image. The topmost comes first.
	Layers  []string `json:"layers,omitempty"`
	SubPath string   `json:"subPath,omitempty"`
}

// IDMap says whether a mount's owners are shifted into the pod's user namespace.
type IDMap string

// A mount that is not id-mapped shows its files as nobody's.
const (
	MustMap       IDMap = "always"
	MapIfPossible IDMap = "ifPossible"
)

// Limits are those that Docker can't pass on. They replace Docker's at the start and at each update.
type Limits struct {
	Memory    int64                      `json:"memory,omitempty"`
	Swap      int64                      `json:"swap,omitempty"` // Memory and swap together.
	Unified   map[string]string          `json:"unified,omitempty"`
	Hugepages []specs.LinuxHugepageLimit `json:"hugepages,omitempty"`
}
