package shim

import (
	"context"

	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/feature/cadvisor"
)

// namePod says what the kubelet's cAdvisor should know of a pod, which is nil once it is gone.
func (s observer) namePod(id string, p *pod.Pod) {
	if p == nil || p.Holder == nil {
		s.cadvisor.Remove(id)
		return
	}
	s.cadvisor.Set(cadvisor.Entry{
		ID: id, Sandbox: true, Image: p.Holder.Image, Labels: p.Sandbox.GetLabels(), Phase: phase(&p.Holder.State), PID: p.Holder.Pid,
	})
}

// nameContainer does the same for a container.
func (s observer) nameContainer(id string, c *translate.Object) {
	if c == nil {
		s.cadvisor.Remove(id)
		return
	}
	s.cadvisor.Set(cadvisor.Entry{
		ID: id, Image: imageLabel(c), Labels: c.Container.GetLabels(), Phase: phase(&c.State), PID: c.Pid,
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

// startNamed starts a container only once cAdvisor can look it up.
func (s *parts) startNamed(ctx context.Context, prefix string) error {
	c, err := s.containers.Find(prefix)
	if err != nil {
		return err
	}
	return s.cadvisor.Start(ctx, c.ID, func() error { return s.containers.Start(ctx, c.ID) })
}
