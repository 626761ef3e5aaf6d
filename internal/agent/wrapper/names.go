// Package wrapper stands in for runc. It applies a container's edits, and becomes the runtime that Docker would have run.
//
//	dockerd -> containerd -> containerd's shim -> wrapper -> runc
//
// It serves Docker 20.10, which can't name a shim of ours, and reaches the wrapper through its daemon.json.
package wrapper

import "github.com/dockshim/dockshim/internal/agent/oci"

// Path is a link to the shim binary, alone in its folder.
const Path = oci.Dir + "/bin/runc"

// The names under which Docker knows the wrapper.
const (
	// ShimRuntime needs no set-up: containerd derives the program's name from it, and looks on its PATH.
	ShimRuntime = "io.containerd.dockshim.v1"
	// NamedRuntime is the entry in daemon.json, whose path is Path.
	NamedRuntime = "dockshim"
)

// TrialArg has the shim binary just sleep, in the container that tries it.
const TrialArg = "dockshim-trial"
