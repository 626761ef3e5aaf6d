package shim

import (
	"cmp"
	"slices"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/stats"
)

// meterPod tells the collector what to measure for a pod, which is nil once it is gone.
func (s *Shim) meterPod(id string, p *pod.Pod) {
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
func (s *Shim) meterContainer(id string, c *container.Container) {
	if c == nil {
		s.stats.Remove(id)
		return
	}
	s.stats.SetContainer(id, stats.Run{
		Running: c.Running(), PID: c.Pid, StartedAt: translate.Time(c.StartedAt), FinishedAt: translate.Time(c.FinishedAt),
		Cgroup: c.Cgroup, LayerDir: c.UpperDir, GVisor: s.pods.GetOrBare(c.PodID).GVisor(),
	})
}

// describePods gives the collector the pods' names, and their containers as last known.
func (s *Shim) describePods(pods ...*pod.Pod) []stats.Pod {
	members := make(map[string][]stats.Container, len(pods))
	for _, p := range pods {
		members[p.ID] = nil
	}
	containers, _ := s.containers.List("")
	for _, c := range containers {
		if others, wanted := members[c.PodID]; wanted {
			members[c.PodID] = append(others, stats.Container{
				Attributes: c.Attributes(), Name: c.Name, Image: imageLabel(c), Resources: c.Resources,
			})
		}
	}
	return mapped(pods, func(p *pod.Pod) stats.Pod {
		holder := cmp.Or(p.Holder, &pod.Holder{})
		return stats.Pod{Attributes: p.Attributes(), Name: holder.Name, Image: holder.Image, Cgroup: holder.Cgroup, Containers: members[p.ID]}
	})
}

// describeHeld leaves out the pods whose holder is gone, which have no series.
func (s *Shim) describeHeld() []stats.Pod {
	return s.describePods(slices.DeleteFunc(s.pods.All(), func(p *pod.Pod) bool { return p.Holder == nil })...)
}

// imageLabel names a container's image in our series and in the kubelet's, which must agree.
func imageLabel(c *container.Container) string {
	image := c.Record.GetImage()
	return cmp.Or(image.GetUserSpecifiedImage(), image.GetImage())
}
