package shim

import (
	"cmp"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/stats"
)

// meterPod tells the collector what to measure for a pod, which is nil once it is gone.
func (s observer) meterPod(id string, p *pod.Pod) {
	if p == nil || p.Holder == nil {
		s.stats.Remove(id)
		return
	}
	spec := stats.Pod{
		Process: process(p.Holder.State, p.Holder.Image, p.Holder.Cgroup),
		ID:      id, Metadata: p.Sandbox.GetMetadata(), HostNetwork: translate.HostNetwork(p.Sandbox),
	}
	if parent := p.Placement.GetCgroupParent(); parent != "" {
		spec.Parent = cgroup.ParentPath(s.node().Driver, parent)
	}
	s.stats.SetPod(spec)
}

// meterContainer does the same for a container.
func (s observer) meterContainer(id string, c *translate.Object) {
	if c == nil {
		s.stats.Remove(id)
		return
	}
	s.stats.SetContainer(stats.Container{
		Process:    process(c.State, imageLabel(c), s.containers.CgroupOf(c)),
		Attributes: c.ContainerAttributes(), PodID: c.Container.GetSandboxId(), FinishedAt: translate.Time(c.FinishedAt), LayerDir: c.UpperDir,
		Resources: func() *runtimeapi.LinuxContainerResources { return s.containers.Limits.Of(c) },
	})
}

// imageLabel names a container's image in our series and in the kubelet's, which must agree.
func imageLabel(c *translate.Object) string {
	image := c.Container.GetImage()
	return cmp.Or(image.GetUserSpecifiedImage(), image.GetImage())
}

func process(f translate.State, image, cgroup string) stats.Process {
	return stats.Process{Name: f.Name, Image: image, Running: f.Running(), PID: f.Pid, StartedAt: translate.Time(f.StartedAt), Cgroup: cgroup}
}
