package shim

import (
	"context"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/stats"
)

// Samples gives yield the series of ListPodSandboxMetrics, with their fractions. While Docker is out
// of touch it goes on reporting what was last known to run, for as long as that has a cgroup.
func (s *Shim) Samples(ctx context.Context, yield func(stats.Sample)) error {
	return s.service.stats.Samples(ctx, yield)
}

// ListMetricDescriptors never fails: the kubelet asks only once, and Docker may not be up by then.
func (*service) ListMetricDescriptors(context.Context, *runtimeapi.ListMetricDescriptorsRequest) (*runtimeapi.ListMetricDescriptorsResponse, error) {
	return &runtimeapi.ListMetricDescriptorsResponse{Descriptors: stats.Descriptors()}, nil
}

func (s *service) ListPodSandboxMetrics(ctx context.Context, _ *runtimeapi.ListPodSandboxMetricsRequest) (*runtimeapi.ListPodSandboxMetricsResponse, error) {
	if _, err := s.mirror.Snapshot(); err != nil {
		return nil, err
	}
	pods, err := s.stats.PodMetrics(ctx)
	return &runtimeapi.ListPodSandboxMetricsResponse{PodMetrics: pods}, err
}

func (s *service) StreamPodSandboxMetrics(_ *runtimeapi.StreamPodSandboxMetricsRequest, out grpc.ServerStreamingServer[runtimeapi.StreamPodSandboxMetricsResponse]) error {
	list, err := s.ListPodSandboxMetrics(out.Context(), nil)
	return sendBatches(list.GetPodMetrics(), err, func(batch []*runtimeapi.PodSandboxMetrics) error {
		return out.Send(&runtimeapi.StreamPodSandboxMetricsResponse{PodSandboxMetrics: batch})
	})
}
