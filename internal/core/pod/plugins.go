package pod

import (
	"context"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Plugins are told of each step in a pod's life. They may refuse those that return an error.
type Plugins interface {
	// PodRunning comes once the pod has its network, and before it is ready.
	PodRunning(ctx context.Context, p *Pod, ips []string) error
	PodResizing(ctx context.Context, p *Pod, r *runtimeapi.UpdatePodSandboxResourcesRequest) error
	PodResized(ctx context.Context, p *Pod)
	// PodStopping comes after its containers have ended, and while it still has its network.
	// It and PodRemoved may be called again, and tell the plugins only once.
	PodStopping(ctx context.Context, p *Pod)
	PodRemoved(ctx context.Context, p *Pod)
}

// noPlugins stands in where NRI is off.
type noPlugins struct{}

func (noPlugins) PodRunning(context.Context, *Pod, []string) error { return nil }
func (noPlugins) PodResized(context.Context, *Pod)                 {}
func (noPlugins) PodStopping(context.Context, *Pod)                {}
func (noPlugins) PodRemoved(context.Context, *Pod)                 {}

func (noPlugins) PodResizing(_ context.Context, _ *Pod, _ *runtimeapi.UpdatePodSandboxResourcesRequest) error {
	return nil
}
