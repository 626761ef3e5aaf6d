// Package wrapper has the last word on a container's OCI spec, between Docker and runc.
//
// dockshim leaves a container's Edits in a file, and names the hook as the container's runtime. The small program
// then stands in for runc: it applies the edits, and becomes the runtime that Docker would have run.
//
//	dockerd -> containerd -> front -> containerd's shim -> wrapper -> runc
//
// Docker 20.10 can't name a shim, so it has no front, and reaches the wrapper through its daemon.json.
// This package runs three times for each start and once for each exec, so it imports little.
package wrapper

import (
	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// The names under which Docker knows the hook.
const (
	// ShimRuntime needs no set-up: containerd derives the program's name from it, and looks on its PATH.
	ShimRuntime = "io.containerd.dockshim.v1"
	// NamedRuntime is the entry in daemon.json, whose path is Wrapper.
	NamedRuntime = "dockshim"
)

// TrialName is the name under which the small program just sleeps, in the container that proves the hook.
const TrialName = "dockshim-trial"

// Guard is a sysctl that no kernel has. Each container that needs edits is created with it, and only the
// wrapper removes it. So runc refuses a container that reaches it by any other way.
const Guard = "dockshim.unedited"

// Edits are all that Docker's API can't say about one container. A later release must be able to read them.
type Edits struct {
	// Runtime is the program that Docker would have run, with its first arguments.
	Runtime       []string `json:"runtime"`
	SystemdCgroup bool     `json:"systemdCgroup,omitempty"`
	// ShimGroup has the container share the shim process of another. It is that shim's first container.
	ShimGroup string `json:"shimGroup,omitempty"`

	// The container joins these namespaces of its pod's holder.
	PodID     string                     `json:"podID"`
	HolderPID int                        `json:"holderPID"`
	Join      []specs.LinuxNamespaceType `json:"join,omitempty"`
	// Users is set for a pod with a user namespace.
	Users *Users `json:"users,omitempty"`

	Mounts  map[string]Mount `json:"mounts,omitempty"` // By their path in the container.
	Ambient []string         `json:"ambient,omitempty"`
	Limits  Limits           `json:"limits,omitzero"`

	// CDIDevices are the names that the kubelet gave. What they add is in the Adjustment.
	CDIDevices []string   `json:"cdiDevices,omitempty"`
	Adjustment Adjustment `json:"adjustment,omitzero"`
}

// Users describes a pod's user namespace.
type Users struct {
	UIDs specs.LinuxIDMapping `json:"uids"`
	GIDs specs.LinuxIDMapping `json:"gids"`
	// VolumesDir holds the volumes that Docker makes for an image's VOLUME. They are id-mapped too.
	VolumesDir string `json:"volumesDir,omitempty"`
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
