package shim

import (
	"cmp"
	"slices"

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
	run := stats.Run{Running: p.Holder.Running(), PID: p.Holder.Pid, StartedAt: translate.Time(p.Holder.StartedAt), HostNetwork: translate.HostNetwork(p.Sandbox)}
	if parent := p.Placement.GetCgroupParent(); parent != "" {
		run.Cgroup = cgroup.ParentPath(s.node().Driver, parent)
	}
	s.stats.SetPod(id, run)
}

// meterContainer does the same for a container.
func (s observer) meterContainer(id string, c *translate.Object) {
	if c == nil {
		s.stats.Remove(id)
		return
	}
	s.stats.SetContainer(id, stats.Run{
		Running: c.Running(), PID: c.Pid, StartedAt: translate.Time(c.StartedAt), FinishedAt: translate.Time(c.FinishedAt),
		Cgroup: s.containers.CgroupOf(c), LayerDir: c.UpperDir,
	})
}

// describePods gives the collector the pods' names, and their containers as last known.
func (s *parts) describePods(pods ...*pod.Pod) []stats.Pod {
	members := make(map[string][]stats.Container, len(pods))
	for _, p := range pods {
		members[p.ID] = nil
	}
	for _, c := range s.containers.Finished(s.mirror.LastKnown()) {
		if others, wanted := members[c.Container.GetSandboxId()]; wanted {
			members[c.Container.GetSandboxId()] = append(others, stats.Container{
				Attributes: c.ContainerAttributes(), Name: c.Name, Image: imageLabel(c), Resources: s.containers.Limits.Of(c),
			})
		}
	}
	return mapped(pods, func(p *pod.Pod) stats.Pod {
		holder := cmp.Or(p.Holder, &pod.Holder{})
		return stats.Pod{Attributes: p.Attributes(), Name: holder.Name, Image: holder.Image, Cgroup: holder.Cgroup, Containers: members[p.ID]}
	})
}

// describeHeld leaves out the pods whose holder is gone, which have no series.
func (s *parts) describeHeld() []stats.Pod {
	return s.describePods(slices.DeleteFunc(s.pods.All(), func(p *pod.Pod) bool { return p.Holder == nil })...)
}

// imageLabel names a container's image in our series and in the kubelet's, which must agree.
func imageLabel(c *translate.Object) string {
	image := c.Container.GetImage()
	return cmp.Or(image.GetUserSpecifiedImage(), image.GetImage())
}
