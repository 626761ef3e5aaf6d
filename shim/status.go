package shim

import (
	"cmp"
	"context"
	"encoding/json"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/cgroup"
	"github.com/dockshim/dockshim/internal/network"
	"github.com/dockshim/dockshim/internal/translate"
)

// PodSandboxStatus reports a pod's addresses only while it is ready.
func (s *service) PodSandboxStatus(_ context.Context, r *runtimeapi.PodSandboxStatusRequest) (*runtimeapi.PodSandboxStatusResponse, error) {
	p, err := s.findPod(r.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	reply := &runtimeapi.PodSandboxStatusResponse{Status: p.status()}
	if r.GetVerbose() {
		info := podInfo{Overhead: p.record.GetOverhead(), Resources: p.record.GetResources(), Privileged: p.sandbox.GetPrivileged()}
		if p.pause != nil {
			info.dockerInfo = s.dockerInfoOf(p.pause, p)
		}
		if attachment := p.record.GetAttachment(); attachment != nil {
			info.NetNS, info.CNICapabilities = network.NamespacePath(p.id), attachment.GetCapabilities()
		}
		reply.Info, err = verbose("info", info)
	}
	return reply, err
}

// ContainerStatus never asks Docker, even when verbose: that is when a container is likely to be stuck.
func (s *service) ContainerStatus(_ context.Context, r *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	c, err := s.findContainer(r.GetContainerId())
	if err != nil {
		return nil, err
	}
	reply := &runtimeapi.ContainerStatusResponse{Status: translate.ContainerStatus(c, s.resourcesOf(c))}
	if c.Adopted {
		translate.NameLegacyImage(reply.Status, s.mirror.LastKnown().Image(c.Container.GetImageId()))
	}
	if r.GetVerbose() {
		p, _ := s.podIn(s.mirror.LastKnown(), c.Container.GetSandboxId())
		security := &runtimeapi.LinuxContainerSecurityContext{Privileged: c.Privileged}
		reply.Info, err = verbose("info", containerInfo{
			SandboxID: p.id, dockerInfo: s.dockerInfoOf(c, p), Privileged: c.Privileged,
			Config: &runtimeapi.ContainerConfig{
				Metadata: c.Container.GetMetadata(), Image: c.Container.GetImage(), Linux: &runtimeapi.LinuxContainerConfig{SecurityContext: security},
			},
		})
	}
	return reply, err
}

// dockerInfo spells its keys as containerd does, where it has them: people's scripts read .info.pid.
type dockerInfo struct {
	Pid           int         `json:"pid"`
	Runtime       string      `json:"runtimeType,omitempty"`
	CgroupParent  string      `json:"cgroupParent,omitempty"`
	Cgroup        string      `json:"cgroupsPath,omitempty"`
	Hostname      string      `json:"hostname,omitempty"`
	WritableLayer string      `json:"writableLayer,omitempty"`
	Adopted       bool        `json:"adopted"`
	RuntimeSpec   *specs.Spec `json:"runtimeSpec,omitempty"`
}

type containerInfo struct {
	dockerInfo
	SandboxID string `json:"sandboxID"`
	// Agents look for the privileged flag in either place: CRI-O's, and containerd's.
	Privileged bool                        `json:"privileged"`
	Config     *runtimeapi.ContainerConfig `json:"config"`
}

type podInfo struct {
	dockerInfo
	Privileged      bool                                `json:"privileged"`
	NetNS           string                              `json:"netNamespace,omitempty"`
	CNICapabilities json.RawMessage                     `json:"cniCapabilities,omitempty"`
	Overhead        *runtimeapi.LinuxContainerResources `json:"overhead,omitempty"`
	Resources       *runtimeapi.LinuxContainerResources `json:"resources,omitempty"`
}

func (s *service) dockerInfoOf(o *translate.Object, p pod) dockerInfo {
	cgroupsPath := s.cgroupOf(o)
	if s.cgroupDriver() == cgroup.Systemd {
		cgroupsPath = cmp.Or(o.CgroupParent, "system.slice") + ":docker:" + o.ID
	}
	return dockerInfo{
		RuntimeSpec: translate.RuntimeSpec(o, p.sandbox, s.resourcesOf(o), cgroupsPath, network.NamespacePath(p.id), cmp.Or(p.pause, o).Pid),
		Pid:         o.Pid, Runtime: o.Runtime, CgroupParent: o.CgroupParent, Cgroup: s.cgroupOf(o),
		Hostname: o.Hostname, WritableLayer: o.UpperDir, Adopted: o.Adopted,
	}
}

// verbose fills an info map, whose values must be JSON.
func verbose[T any](key string, info T) (map[string]string, error) {
	text, err := json.Marshal(info)
	return map[string]string{key: string(text)}, err
}
