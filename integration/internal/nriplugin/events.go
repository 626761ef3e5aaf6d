package nriplugin

import (
	"context"

	"github.com/containerd/nri/pkg/api"
)

func (h *handlers) Synchronize(_ context.Context, pods []*api.PodSandbox, containers []*api.Container) (all []*api.ContainerUpdate, _ error) {
	defer h.synchronized.Store(true)
	byID := map[string]*api.PodSandbox{}
	for _, p := range pods {
		byID[p.GetId()] = p
		if err := h.hear("Synchronize", p, nil); err != nil {
			return nil, err
		}
	}
	for _, c := range containers {
		updates, err := h.hearAndUpdate("Synchronize", byID[c.GetPodSandboxId()], c)
		if err != nil {
			return nil, err
		}
		all = append(all, updates...)
	}
	return all, nil
}

func (h *handlers) CreateContainer(_ context.Context, p *api.PodSandbox, c *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	updates, err := h.hearAndUpdate("CreateContainer", p, c)
	if err != nil || h.answers.Adjust == nil {
		return nil, updates, err
	}
	adjustment := &api.ContainerAdjustment{}
	h.answers.Adjust(c, adjustment)
	return adjustment, updates, nil
}

func (h *handlers) UpdateContainer(_ context.Context, p *api.PodSandbox, c *api.Container, _ *api.LinuxResources) ([]*api.ContainerUpdate, error) {
	return h.hearAndUpdate("UpdateContainer", p, c)
}

func (h *handlers) StopContainer(_ context.Context, p *api.PodSandbox, c *api.Container) ([]*api.ContainerUpdate, error) {
	return h.hearAndUpdate("StopContainer", p, c)
}

func (h *handlers) UpdatePodSandbox(_ context.Context, p *api.PodSandbox, _, _ *api.LinuxResources) error {
	return h.hear("UpdatePodSandbox", p, nil)
}

func (h *handlers) RunPodSandbox(_ context.Context, p *api.PodSandbox) error {
	return h.hear("RunPodSandbox", p, nil)
}

func (h *handlers) PostUpdatePodSandbox(_ context.Context, p *api.PodSandbox) error {
	return h.hear("PostUpdatePodSandbox", p, nil)
}

func (h *handlers) StopPodSandbox(_ context.Context, p *api.PodSandbox) error {
	return h.hear("StopPodSandbox", p, nil)
}

func (h *handlers) RemovePodSandbox(_ context.Context, p *api.PodSandbox) error {
	return h.hear("RemovePodSandbox", p, nil)
}

func (h *handlers) PostCreateContainer(_ context.Context, p *api.PodSandbox, c *api.Container) error {
	return h.hear("PostCreateContainer", p, c)
}

func (h *handlers) StartContainer(_ context.Context, p *api.PodSandbox, c *api.Container) error {
	return h.hear("StartContainer", p, c)
}

func (h *handlers) PostStartContainer(_ context.Context, p *api.PodSandbox, c *api.Container) error {
	return h.hear("PostStartContainer", p, c)
}

func (h *handlers) PostUpdateContainer(_ context.Context, p *api.PodSandbox, c *api.Container) error {
	return h.hear("PostUpdateContainer", p, c)
}

func (h *handlers) RemoveContainer(_ context.Context, p *api.PodSandbox, c *api.Container) error {
	return h.hear("RemoveContainer", p, c)
}
