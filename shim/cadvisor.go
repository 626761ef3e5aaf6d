package shim

import (
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/feature/cadvisor"
)

// namePod says what the kubelet's cAdvisor should know of a pod, which is nil once it is gone.
func (s *Shim) namePod(id string, p *pod.Pod) {
	if p == nil || p.Holder == nil {
		s.cadvisor.Remove(id)
		return
	}
	s.cadvisor.Set(cadvisor.Entry{
		ID: id, Sandbox: true, Image: p.Holder.Image, Labels: p.Sandbox.GetLabels(), Phase: phase(&p.Holder.State), PID: p.Holder.Pid,
	})
}

// nameContainer does the same for a container.
func (s *Shim) nameContainer(id string, c *container.Container) {
	if c == nil || c.Lost { // Then cAdvisor has nothing left to look up.
		s.cadvisor.Remove(id)
		return
	}
	s.cadvisor.Set(cadvisor.Entry{
		ID: id, Image: imageLabel(c), Labels: c.Record.GetLabels(), Phase: phase(&c.State), PID: c.Pid,
	})
}

func phase(f *translate.State) cadvisor.Phase {
	switch {
	case f.NeverStarted():
		return cadvisor.Created
	case f.Running():
		return cadvisor.Running
	}
	return cadvisor.Ended
}
