package shim

import (
	"cmp"
	"context"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/stats"
)

// ContainerStats answers for a container in any state.
func (s *Shim) ContainerStats(_ context.Context, r *runtimeapi.ContainerStatsRequest) (*runtimeapi.ContainerStatsResponse, error) {
	c, err := s.containers.Find(r.GetContainerId())
	if err != nil {
		return nil, err
	}
	return &runtimeapi.ContainerStatsResponse{Stats: s.stats.ContainerStats(c.Attributes())[0]}, nil
}

// ListContainerStats lists created and exited containers too: the kubelet does its own filtering.
func (s *Shim) ListContainerStats(_ context.Context, r *runtimeapi.ListContainerStatsRequest) (*runtimeapi.ListContainerStatsResponse, error) {
	filter := r.GetFilter()
	containers, err := s.selectContainers(&runtimeapi.ContainerFilter{
		Id: filter.GetId(), PodSandboxId: filter.GetPodSandboxId(), LabelSelector: filter.GetLabelSelector(),
	})
	return &runtimeapi.ListContainerStatsResponse{Stats: s.stats.ContainerStats(mapped(containers, (*container.Container).Attributes)...)}, err
}

// StreamContainerStats is ListContainerStats, in batches.
func (s *Shim) StreamContainerStats(r *runtimeapi.StreamContainerStatsRequest, out grpc.ServerStreamingServer[runtimeapi.StreamContainerStatsResponse]) error {
	list, err := s.ListContainerStats(out.Context(), &runtimeapi.ListContainerStatsRequest{Filter: r.GetFilter()})
	return sendBatches(list.GetStats(), err, func(batch []*runtimeapi.ContainerStats) error {
		return out.Send(&runtimeapi.StreamContainerStatsResponse{ContainerStats: batch})
	})
}

// PodSandboxStats answers for a sandbox in any state.
func (s *Shim) PodSandboxStats(_ context.Context, r *runtimeapi.PodSandboxStatsRequest) (*runtimeapi.PodSandboxStatsResponse, error) {
	p, err := s.pods.Find(r.GetPodSandboxId())
	if err = cmp.Or(s.mirror.Outage(), err); err != nil {
		return nil, err
	}
	return &runtimeapi.PodSandboxStatsResponse{Stats: s.stats.PodStats(s.describePods(p)...)[0]}, nil
}

// ListPodSandboxStats lists sandboxes in any state.
func (s *Shim) ListPodSandboxStats(_ context.Context, r *runtimeapi.ListPodSandboxStatsRequest) (*runtimeapi.ListPodSandboxStatsResponse, error) {
	pods, err := s.selectPods(&runtimeapi.PodSandboxFilter{Id: r.GetFilter().GetId(), LabelSelector: r.GetFilter().GetLabelSelector()})
	return &runtimeapi.ListPodSandboxStatsResponse{Stats: s.stats.PodStats(s.describePods(pods...)...)}, err
}

// StreamPodSandboxStats is ListPodSandboxStats, in batches.
func (s *Shim) StreamPodSandboxStats(r *runtimeapi.StreamPodSandboxStatsRequest, out grpc.ServerStreamingServer[runtimeapi.StreamPodSandboxStatsResponse]) error {
	list, err := s.ListPodSandboxStats(out.Context(), &runtimeapi.ListPodSandboxStatsRequest{Filter: r.GetFilter()})
	return sendBatches(list.GetStats(), err, func(batch []*runtimeapi.PodSandboxStats) error {
		return out.Send(&runtimeapi.StreamPodSandboxStatsResponse{PodSandboxStats: batch})
	})
}

// Samples gives yield the series of ListPodSandboxMetrics, with their fractions. While Docker is out
// of touch it goes on reporting what was last known to run, for as long as that has a cgroup.
func (s *Shim) Samples(ctx context.Context, yield func(stats.Sample)) error {
	return s.stats.Samples(ctx, s.describeHeld(), yield)
}

// ListMetricDescriptors never fails: the kubelet asks only once, and Docker may not be up by then.
func (*Shim) ListMetricDescriptors(context.Context, *runtimeapi.ListMetricDescriptorsRequest) (*runtimeapi.ListMetricDescriptorsResponse, error) {
	return &runtimeapi.ListMetricDescriptorsResponse{Descriptors: stats.Descriptors()}, nil
}

// ListPodSandboxMetrics gives cAdvisor's series.
func (s *Shim) ListPodSandboxMetrics(ctx context.Context, _ *runtimeapi.ListPodSandboxMetricsRequest) (*runtimeapi.ListPodSandboxMetricsResponse, error) {
	if err := s.mirror.Outage(); err != nil {
		return nil, err
	}
	pods, err := s.stats.PodMetrics(ctx, s.describeHeld())
	return &runtimeapi.ListPodSandboxMetricsResponse{PodMetrics: pods}, err
}

// StreamPodSandboxMetrics is ListPodSandboxMetrics, in batches.
func (s *Shim) StreamPodSandboxMetrics(_ *runtimeapi.StreamPodSandboxMetricsRequest, out grpc.ServerStreamingServer[runtimeapi.StreamPodSandboxMetricsResponse]) error {
	list, err := s.ListPodSandboxMetrics(out.Context(), nil)
	return sendBatches(list.GetPodMetrics(), err, func(batch []*runtimeapi.PodSandboxMetrics) error {
		return out.Send(&runtimeapi.StreamPodSandboxMetricsResponse{PodSandboxMetrics: batch})
	})
}
