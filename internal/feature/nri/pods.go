package nri

import (
	"context"

	"github.com/containerd/nri/pkg/api"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/pod"
)

// PodRunning implements pod.Plugins. If one plugin refuses the pod, the others hear of its stop and its removal.
func (h *Host) PodRunning(ctx context.Context, p *pod.Pod, ips []string) error {
	return h.tell(ctx, func() error {
		h.announced.Set(p.ID, &announced{ips: ips})
		if !h.Connected() {
			return nil
		}
		return refused("RunPodSandbox", h.plugins.RunPodSandbox(ctx, &api.RunPodSandboxRequest{Pod: h.describePod(p)}))
	})
}

// PodResizing implements pod.Plugins.
func (h *Host) PodResizing(ctx context.Context, p *pod.Pod, r *runtimeapi.UpdatePodSandboxResourcesRequest) error {
	return h.tell(ctx, func() error {
		_, err := h.plugins.UpdatePodSandbox(ctx, &api.UpdatePodSandboxRequest{
			Pod: h.describePod(p), OverheadLinuxResources: describeResources(r.GetOverhead()), LinuxResources: describeResources(r.GetResources()),
		})
		return refused("UpdatePodSandbox", err)
	})
}

// PodResized implements pod.Plugins.
func (h *Host) PodResized(ctx context.Context, p *pod.Pod) {
	h.notify(ctx, p.ID, func(ctx context.Context) error {
		return h.plugins.PostUpdatePodSandbox(ctx, &api.PostUpdatePodSandboxRequest{Pod: h.describePod(p)})
	})
}

// PodStopping implements pod.Plugins.
func (h *Host) PodStopping(ctx context.Context, p *pod.Pod) {
	h.notify(ctx, p.ID, func(ctx context.Context) error {
		first := h.markStopped(p.ID)
		if !first || !h.Connected() {
			return nil
		}
		return h.plugins.StopPodSandbox(ctx, &api.StopPodSandboxRequest{Pod: h.describePod(p)})
	})
}

// PodRemoved implements pod.Plugins.
func (h *Host) PodRemoved(ctx context.Context, p *pod.Pod) {
	h.notify(ctx, p.ID, func(ctx context.Context) error {
		defer h.announced.Delete(p.ID)
		if h.announced.Get(p.ID) == nil || !h.Connected() {
			return nil
		}
		return h.plugins.RemovePodSandbox(ctx, &api.RemovePodSandboxRequest{Pod: h.describePod(p)})
	})
}
