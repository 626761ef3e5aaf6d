package takeover

import (
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// Describe rebuilds a record from what cri-dockerd stores: metadata in the name, the rest in
// labels and Docker's own config. It returns nil for any other container.
func Describe(details container.InspectResponse) *pb.Label {
	name, pod, ok := parseName(details.Name)
	if !ok {
		return nil
	}
	labels, annotations := unflatten(details.Config.Labels)
	host, createdAt := details.HostConfig, translate.Nanoseconds(details.Created)

	switch details.Config.Labels[translate.TypeLabel] {
	case translate.SandboxType:
		delete(labels, translate.NameLabel)
		mode := func(isHost bool, otherwise runtimeapi.NamespaceMode) runtimeapi.NamespaceMode {
			if isHost {
				return runtimeapi.NamespaceMode_NODE
			}
			return otherwise
		}
		sandbox := &pb.Sandbox{
			Metadata: pod, CreatedAt: createdAt, Labels: labels, Annotations: annotations,
			Namespaces: &runtimeapi.NamespaceOption{
				Network: mode(host.NetworkMode.IsHost(), runtimeapi.NamespaceMode_POD),
				Ipc:     mode(host.IpcMode.IsHost(), runtimeapi.NamespaceMode_POD),
				Pid:     mode(host.PidMode.IsHost(), runtimeapi.NamespaceMode_CONTAINER),
			},
			Privileged: true, // cri-dockerd lets any sandbox hold privileged containers.
		}
		return &pb.Label{Kind: &pb.Label_Sandbox{Sandbox: sandbox}}
	case translate.ContainerType:
		return &pb.Label{Kind: &pb.Label_Container{Container: &pb.Container{
			Metadata:  &runtimeapi.ContainerMetadata{Name: name, Attempt: pod.GetAttempt()},
			CreatedAt: createdAt, Labels: labels, Annotations: annotations,
			SandboxId: details.Config.Labels[translate.SandboxIDLabel],
			LogPath:   details.Config.Labels[translate.LogPathLabel],
			Image:     &runtimeapi.ImageSpec{Image: details.Config.Image},
			ImageId:   details.Image,
			ImageRef:  details.Image,
			Mounts:    bindMounts(details.Mounts),
			Resources: &runtimeapi.LinuxContainerResources{
				CpuPeriod:              host.CPUPeriod,
				CpuQuota:               host.CPUQuota,
				CpuShares:              host.CPUShares,
				CpusetCpus:             host.CpusetCpus,
				CpusetMems:             host.CpusetMems,
				MemoryLimitInBytes:     host.Memory,
				MemorySwapLimitInBytes: host.MemorySwap,
				OomScoreAdj:            int64(host.OomScoreAdj),
			},
		}}}
	}
	return nil
}

// parseName reads k8s_CONTAINER_POD_NAMESPACE_UID_ATTEMPT, which may have a random seventh part.
func parseName(dockerName string) (container string, pod *runtimeapi.PodSandboxMetadata, ok bool) {
	rest, ok := strings.CutPrefix(strings.TrimPrefix(dockerName, "/"), translate.NamePrefix)
	parts := strings.Split(rest, "_")
	if !ok || len(parts) < 5 || len(parts) > 6 {
		return "", nil, false
	}
	attempt, err := strconv.ParseUint(parts[4], 10, 32)
	pod = &runtimeapi.PodSandboxMetadata{Name: parts[1], Namespace: parts[2], Uid: parts[3], Attempt: uint32(attempt)}
	return parts[0], pod, err == nil
}

func unflatten(dockerLabels map[string]string) (labels, annotations map[string]string) {
	labels, annotations = map[string]string{}, map[string]string{}
	for key, value := range dockerLabels {
		if annotation, ok := strings.CutPrefix(key, translate.AnnotationPrefix); ok {
			annotations[annotation] = value
		} else if key != translate.TypeLabel && key != translate.SandboxIDLabel && key != translate.LogPathLabel && key != translate.RecordLabel {
			labels[key] = value
		}
	}
	return labels, annotations
}

func bindMounts(points []container.MountPoint) []*runtimeapi.Mount {
	var mounts []*runtimeapi.Mount
	for _, point := range points {
		if point.Type != mount.TypeBind {
			continue
		}
		m := &runtimeapi.Mount{HostPath: point.Source, ContainerPath: point.Destination, Readonly: !point.RW}
		for mode, name := range translate.Propagations {
			if name == point.Propagation {
				m.Propagation = mode
			}
		}
		mounts = append(mounts, m)
	}
	return mounts
}

// NameImage spells an adopted container's image as cri-dockerd did, so that the pod's status
// doesn't change. The container holds only the image's id; image is nil if that is gone.
func NameImage(status *runtimeapi.ContainerStatus, image *translate.Image) {
	status.ImageRef = "docker://" + status.GetImageId()
	if image != nil && len(image.Digests) > 0 {
		status.ImageRef = "docker-pullable://" + image.Digests[0]
	}
	if image != nil && len(image.Tags) > 0 {
		status.Image = &runtimeapi.ImageSpec{Image: image.Tags[0]}
	}
}
