package translate

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "github.com/dockshim/dockshim/proto"
)

// legacyRecord rebuilds a record from what cri-dockerd stores: metadata in the name, the rest in
// labels and Docker's own config. It returns nil for any other container.
func legacyRecord(details container.InspectResponse) *pb.Label {
	name, pod, ok := parseName(details.Name)
	if !ok {
		return nil
	}
	labels, annotations := unflatten(details.Config.Labels)
	host, createdAt := details.HostConfig, nanoseconds(details.Created)

	switch details.Config.Labels[TypeLabel] {
	case sandboxType:
		delete(labels, nameLabel)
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
	case containerType:
		return &pb.Label{Kind: &pb.Label_Container{Container: &pb.Container{
			Metadata:  &runtimeapi.ContainerMetadata{Name: name, Attempt: pod.GetAttempt()},
			CreatedAt: createdAt, Labels: labels, Annotations: annotations,
			SandboxId: details.Config.Labels[sandboxIDLabel],
			LogPath:   details.Config.Labels[logPathLabel],
			Image:     &runtimeapi.ImageSpec{Image: details.Config.Image},
			ImageId:   details.Image,
			ImageRef:  details.Image,
			Mounts:    legacyMounts(details.Mounts),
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
	rest, ok := strings.CutPrefix(strings.TrimPrefix(dockerName, "/"), namePrefix)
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
		if annotation, ok := strings.CutPrefix(key, annotationPrefix); ok {
			annotations[annotation] = value
		} else if key != TypeLabel && key != sandboxIDLabel && key != logPathLabel && key != recordLabel {
			labels[key] = value
		}
	}
	return labels, annotations
}

func legacyMounts(points []container.MountPoint) []*runtimeapi.Mount {
	var mounts []*runtimeapi.Mount
	for _, point := range points {
		if point.Type != mount.TypeBind {
			continue
		}
		m := &runtimeapi.Mount{HostPath: point.Source, ContainerPath: point.Destination, Readonly: !point.RW}
		for mode, name := range propagations {
			if name == point.Propagation {
				m.Propagation = mode
			}
		}
		mounts = append(mounts, m)
	}
	return mounts
}

// NameLegacyImage spells an adopted container's image as cri-dockerd did, so that the pod's status
// doesn't change. The container holds only the image's id; image is nil if that is gone.
func NameLegacyImage(status *runtimeapi.ContainerStatus, image *Image) {
	status.ImageRef = "docker://" + status.GetImageId()
	if image != nil && len(image.Digests) > 0 {
		status.ImageRef = "docker-pullable://" + image.Digests[0]
	}
	if image != nil && len(image.Tags) > 0 {
		status.Image = &runtimeapi.ImageSpec{Image: image.Tags[0]}
	}
}

// Checkpoint is the file that cri-dockerd keeps for each sandbox until its network is torn down.
type Checkpoint struct {
	Name, Namespace string
	HostNetwork     bool
	Ports           []*runtimeapi.PortMapping
}

// ParseCheckpoint doesn't verify the file's checksum, which depends on cri-dockerd's Go type names.
func ParseCheckpoint(data []byte) (*Checkpoint, error) {
	var file struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
		Data      struct {
			HostNetwork bool `json:"host_network"`
			Ports       []struct {
				Protocol      string `json:"protocol"`
				ContainerPort int32  `json:"container_port"`
				HostPort      int32  `json:"host_port"`
				HostIP        string `json:"host_ip"`
			} `json:"port_mappings"`
		} `json:"data"`
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	checkpoint := &Checkpoint{Name: file.Name, Namespace: file.Namespace, HostNetwork: file.Data.HostNetwork}
	for _, port := range file.Data.Ports {
		checkpoint.Ports = append(checkpoint.Ports, &runtimeapi.PortMapping{
			Protocol:      runtimeapi.Protocol(runtimeapi.Protocol_value[strings.ToUpper(port.Protocol)]),
			ContainerPort: port.ContainerPort,
			HostPort:      port.HostPort,
			HostIp:        port.HostIP,
		})
	}
	return checkpoint, nil
}
