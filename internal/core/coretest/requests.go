package coretest

import (
	"fmt"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/core/container"
)

func onHost() *runtimeapi.NamespaceOption {
	return &runtimeapi.NamespaceOption{Network: runtimeapi.NamespaceMode_NODE, Pid: runtimeapi.NamespaceMode_CONTAINER}
}

// PodRequest asks for a pod on the host's network.
func PodRequest(uid int) *runtimeapi.RunPodSandboxRequest {
	return &runtimeapi.RunPodSandboxRequest{Config: &runtimeapi.PodSandboxConfig{
		Metadata: &runtimeapi.PodSandboxMetadata{Name: "web", Namespace: "shop", Uid: fmt.Sprint(uid)}, DnsConfig: &runtimeapi.DNSConfig{},
		Linux: &runtimeapi.LinuxPodSandboxConfig{CgroupParent: Parent, SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{NamespaceOptions: onHost()}},
	}}
}

// RunPod runs one, and returns its id.
func (r *Rig) RunPod(uid int) string {
	r.Helper()
	id, err := r.Pods.Run(r.Context(), PodRequest(uid), r.Containers)
	r.Must(err)
	return id
}

// Request asks for a container. Each fragment is a part of its config, in protobuf's text format.
func (r *Rig) Request(podID, name string, fragments ...string) *runtimeapi.CreateContainerRequest {
	r.Helper()
	config := &runtimeapi.ContainerConfig{
		Metadata: &runtimeapi.ContainerMetadata{Name: name}, Image: &runtimeapi.ImageSpec{Image: Image}, Command: []string{"sleep"},
		Linux: &runtimeapi.LinuxContainerConfig{SecurityContext: &runtimeapi.LinuxContainerSecurityContext{NamespaceOptions: onHost()}},
	}
	for _, fragment := range fragments {
		layer := &runtimeapi.ContainerConfig{}
		r.Must(prototext.Unmarshal([]byte(fragment), layer))
		proto.Merge(config, layer)
	}
	return &runtimeapi.CreateContainerRequest{PodSandboxId: podID, Config: config}
}

// Create makes one, and returns its id.
func (r *Rig) Create(podID, name string, fragments ...string) string {
	r.Helper()
	id, err := r.Containers.Create(r.Context(), r.Request(podID, name, fragments...))
	r.Must(err)
	return id
}

// Container returns one that must exist.
func (r *Rig) Container(id string) *container.Container {
	r.Helper()
	c, err := r.Containers.Find(id)
	r.Must(err)
	return c
}

// StoredEdits returns what the monitor would find for a container.
func (r *Rig) StoredEdits(id string) *oci.Edits {
	r.Helper()
	edits, err := r.Edits.Folder(id).Load()
	r.Must(err)
	return edits
}
