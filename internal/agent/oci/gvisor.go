package oci

import (
	"errors"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// ContainerTypeAnnotation and sandboxIDAnnotation tell runsc whether to start a sandbox, or which one to join.
const (
	ContainerTypeAnnotation = "io.kubernetes.cri.container-type"
	sandboxIDAnnotation     = "io.kubernetes.cri.sandbox-id"
)

// GVisor describes the sandbox that a container runs in.
type GVisor struct {
	// ID and Root are what runsc knows it by.
	ID   string `json:"id"`
	Root string `json:"root"`
	// PID and Cgroup are the sandbox's. The container has neither on the node.
	PID    int    `json:"pid"`
	Cgroup string `json:"cgroup"`
	// PIDNamespace is a name. Containers with the same one share their processes, and those with none share the pod's.
	PIDNamespace string `json:"pidNamespace,omitempty"`
}

// applyTo comes last, since nothing may move the container out of its sandbox.
func (g *GVisor) applyTo(spec object) error {
	if g == nil {
		return nil
	}
	namespaces := []specs.LinuxNamespace{}
	if g.PIDNamespace != "" { // runsc only compares these paths.
		namespaces = append(namespaces, specs.LinuxNamespace{Type: specs.PIDNamespace, Path: "/" + g.PIDNamespace})
	}
	return errors.Join(
		inside(spec, "annotations", func(annotations object) error {
			return errors.Join(set(annotations, ContainerTypeAnnotation, "container"), set(annotations, sandboxIDAnnotation, g.ID))
		}),
		inside(spec, "linux", func(linux object) error {
			// runsc would make an empty cgroup, and the kubelet would prefer its zeros to our stats.
			delete(linux, "cgroupsPath")
			return set(linux, "namespaces", namespaces)
		}),
	)
}
