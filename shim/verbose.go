package shim

import (
	"encoding/json"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/network"
)

// info is a verbose status. It spells its keys as containerd does, where that has them: scripts and agents read them.
type info struct {
	Pid           int         `json:"pid"`
	Runtime       string      `json:"runtimeType,omitempty"`
	CgroupParent  string      `json:"cgroupParent,omitempty"`
	Cgroup        string      `json:"cgroupsPath,omitempty"`
	Hostname      string      `json:"hostname,omitempty"`
	WritableLayer string      `json:"writableLayer,omitempty"`
	Adopted       bool        `json:"adopted"`
	Privileged    bool        `json:"privileged"`
	RuntimeSpec   *specs.Spec `json:"runtimeSpec,omitempty"`

	// A container's. Its config holds no more than agents look for.
	SandboxID string                      `json:"sandboxID,omitempty"`
	Config    *runtimeapi.ContainerConfig `json:"config,omitempty"`

	// A pod's.
	NetNS           string                              `json:"netNamespace,omitempty"`
	CNICapabilities json.RawMessage                     `json:"cniCapabilities,omitempty"`
	Overhead        *runtimeapi.LinuxContainerResources `json:"overhead,omitempty"`
	Resources       *runtimeapi.LinuxContainerResources `json:"resources,omitempty"`
}

func (s *Shim) podInfo(p *pod.Pod) (i info) {
	if p.Holder != nil {
		i = processInfo(&p.Holder.State, p.Holder.Cgroup, p.RuntimeSpec(s.node()))
	}
	i.Privileged, i.Overhead, i.Resources = p.Sandbox.GetPrivileged(), p.Record.GetOverhead(), p.Record.GetResources()
	if attachment := p.Record.GetAttachment(); attachment != nil {
		i.NetNS, i.CNICapabilities = network.NamespacePath(p.ID), attachment.GetCapabilities()
	}
	return i
}

func (s *Shim) containerInfo(c *container.Container) info {
	i := processInfo(&c.State, c.Cgroup, c.RuntimeSpec(s.node(), s.pods.GetOrBare(c.PodID)))
	i.SandboxID, i.Config = c.PodID, &runtimeapi.ContainerConfig{
		Metadata: c.Record.GetMetadata(), Image: c.Record.GetImage(),
		Linux: &runtimeapi.LinuxContainerConfig{SecurityContext: &runtimeapi.LinuxContainerSecurityContext{Privileged: c.Privileged}},
	}
	return i
}

func processInfo(o *translate.State, cgroupPath string, spec *specs.Spec) info {
	return info{
		Pid: o.Pid, Runtime: o.Runtime, CgroupParent: o.CgroupParent, Cgroup: cgroupPath, Hostname: o.Hostname,
		WritableLayer: o.UpperDir, Adopted: o.Adopted, Privileged: o.Privileged, RuntimeSpec: spec,
	}
}

// verbose fills an info map, whose values must be JSON.
func verbose[T any](key string, info T) (map[string]string, error) {
	text, err := json.Marshal(info)
	return map[string]string{key: string(text)}, err
}
