package translate

import (
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "github.com/dockshim/dockshim/proto"
)

// HostNetwork reports whether a sandbox uses the node's network namespace.
func HostNetwork(sandbox *pb.Sandbox) bool {
	return sandbox.GetNamespaces().GetNetwork() == runtimeapi.NamespaceMode_NODE
}

// SandboxStatus takes the pod's addresses with the primary one first.
func SandboxStatus(id string, sandbox *pb.Sandbox, state runtimeapi.PodSandboxState, ips []string) *runtimeapi.PodSandboxStatus {
	network := &runtimeapi.PodSandboxNetworkStatus{}
	for i, ip := range ips {
		if i == 0 {
			network.Ip = ip
		} else {
			network.AdditionalIps = append(network.AdditionalIps, &runtimeapi.PodIP{Ip: ip})
		}
	}
	return &runtimeapi.PodSandboxStatus{
		Id:             id,
		Metadata:       sandbox.GetMetadata(),
		State:          state,
		CreatedAt:      sandbox.GetCreatedAt(),
		Network:        network,
		Linux:          &runtimeapi.LinuxPodSandboxStatus{Namespaces: &runtimeapi.Namespace{Options: sandbox.GetNamespaces()}},
		Labels:         sandbox.GetLabels(),
		Annotations:    sandbox.GetAnnotations(),
		RuntimeHandler: sandbox.GetRuntimeHandler(),
	}
}

// ContainerStatus takes the container's resources as they stand after any updates.
func ContainerStatus(o *Object, resources *runtimeapi.LinuxContainerResources) *runtimeapi.ContainerStatus {
	c := o.Container
	status := &runtimeapi.ContainerStatus{
		Id:          o.ID,
		Metadata:    c.GetMetadata(),
		State:       o.Phase,
		CreatedAt:   c.GetCreatedAt(),
		StartedAt:   o.StartedAt,
		FinishedAt:  o.FinishedAt,
		ExitCode:    o.ExitCode,
		Reason:      o.Reason,
		Message:     o.Message,
		Image:       c.GetImage(),
		ImageRef:    c.GetImageRef(),
		ImageId:     c.GetImageId(),
		Labels:      c.GetLabels(),
		Annotations: c.GetAnnotations(),
		Mounts:      c.GetMounts(),
		LogPath:     c.GetLogPath(),
		Resources:   &runtimeapi.ContainerResources{Linux: resources},
		StopSignal:  signalFromDocker(o.StopSignal),
	}
	if c.GetUser() != nil {
		status.User = &runtimeapi.ContainerUser{Linux: c.GetUser()}
	}
	return status
}
