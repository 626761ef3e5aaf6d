package shim

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/cgroup"
	"github.com/dockshim/dockshim/internal/translate"
	"github.com/dockshim/dockshim/stats"
)

// ContainerStats answers for a container in any state.
func (s *service) ContainerStats(_ context.Context, r *runtimeapi.ContainerStatsRequest) (*runtimeapi.ContainerStatsResponse, error) {
	c, err := s.findContainer(r.GetContainerId())
	if err != nil {
		return nil, err
	}
	found := s.stats.ContainerStats(c.ID)
	if len(found) == 0 {
		return nil, fmt.Errorf("container %s was removed meanwhile: %w", c.ID, errdefs.ErrNotFound)
	}
	return &runtimeapi.ContainerStatsResponse{Stats: found[0]}, nil
}

// ListContainerStats lists created and exited containers too: the kubelet does its own filtering.
func (s *service) ListContainerStats(_ context.Context, r *runtimeapi.ListContainerStatsRequest) (*runtimeapi.ListContainerStatsResponse, error) {
	filter := r.GetFilter()
	containers, err := s.selectContainers(&runtimeapi.ContainerFilter{
		Id: filter.GetId(), PodSandboxId: filter.GetPodSandboxId(), LabelSelector: filter.GetLabelSelector(),
	})
	ids := mapped(containers, func(c *translate.Object) string { return c.ID })
	return &runtimeapi.ListContainerStatsResponse{Stats: s.stats.ContainerStats(ids...)}, err
}

func (s *service) StreamContainerStats(r *runtimeapi.StreamContainerStatsRequest, out grpc.ServerStreamingServer[runtimeapi.StreamContainerStatsResponse]) error {
	list, err := s.ListContainerStats(out.Context(), &runtimeapi.ListContainerStatsRequest{Filter: r.GetFilter()})
	return sendBatches(list.GetStats(), err, func(batch []*runtimeapi.ContainerStats) error {
		return out.Send(&runtimeapi.StreamContainerStatsResponse{ContainerStats: batch})
	})
}

// PodSandboxStats answers for a sandbox in any state.
func (s *service) PodSandboxStats(_ context.Context, r *runtimeapi.PodSandboxStatsRequest) (*runtimeapi.PodSandboxStatsResponse, error) {
	p, err := s.findPod(r.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	return &runtimeapi.PodSandboxStatsResponse{Stats: s.stats.PodStats(p.attributes())[0]}, nil
}

func (s *service) ListPodSandboxStats(_ context.Context, r *runtimeapi.ListPodSandboxStatsRequest) (*runtimeapi.ListPodSandboxStatsResponse, error) {
	pods, err := s.selectPods(&runtimeapi.PodSandboxFilter{Id: r.GetFilter().GetId(), LabelSelector: r.GetFilter().GetLabelSelector()})
	return &runtimeapi.ListPodSandboxStatsResponse{Stats: s.stats.PodStats(mapped(pods, pod.attributes)...)}, err
}

func (s *service) StreamPodSandboxStats(r *runtimeapi.StreamPodSandboxStatsRequest, out grpc.ServerStreamingServer[runtimeapi.StreamPodSandboxStatsResponse]) error {
	list, err := s.ListPodSandboxStats(out.Context(), &runtimeapi.ListPodSandboxStatsRequest{Filter: r.GetFilter()})
	return sendBatches(list.GetStats(), err, func(batch []*runtimeapi.PodSandboxStats) error {
		return out.Send(&runtimeapi.StreamPodSandboxStatsResponse{PodSandboxStats: batch})
	})
}

func (p pod) attributes() *runtimeapi.PodSandboxAttributes {
	if p.pause != nil {
		return p.pause.SandboxAttributes()
	}
	return &runtimeapi.PodSandboxAttributes{Id: p.id, Metadata: p.sandbox.GetMetadata(), Labels: p.sandbox.GetLabels(), Annotations: p.sandbox.GetAnnotations()}
}

// ImageFsInfo gives the same entry in both lists: Docker keeps writable layers beside its images.
func (s *service) ImageFsInfo(context.Context, *runtimeapi.ImageFsInfoRequest) (*runtimeapi.ImageFsInfoResponse, error) {
	snapshot, err := s.mirror.Snapshot()
	if err != nil {
		return nil, err
	}
	var imageBytes uint64
	for _, image := range snapshot.Images {
		imageBytes += image.Size
	}
	usage, err := s.stats.StoreUsage(imageBytes)
	disks := []*runtimeapi.FilesystemUsage{usage}
	return &runtimeapi.ImageFsInfoResponse{ImageFilesystems: disks, ContainerFilesystems: disks}, err
}

// tellStats passes a change in Docker on to the collector, before any caller can see it.
func (s *service) tellStats(before, o *translate.Object) {
	if o == nil {
		s.stats.Remove(before.ID)
		return
	}
	process := stats.Process{Name: o.Name, Running: o.Running(), PID: o.Pid, StartedAt: timeOf(o.StartedAt), Cgroup: s.cgroupOf(o)}
	if o.Sandbox != nil {
		process.Image = s.pauseImage()
		spec := stats.Pod{Process: process, ID: o.ID, Metadata: o.Sandbox.GetMetadata(), HostNetwork: translate.HostNetwork(o.Sandbox)}
		if o.CgroupParent != "" {
			spec.Parent = cgroup.ParentPath(s.cgroupDriver(), o.CgroupParent)
		}
		s.stats.SetPod(spec)
		return
	}
	c := o.Container
	process.Image = cmp.Or(c.GetImage().GetUserSpecifiedImage(), c.GetImage().GetImage())
	s.stats.SetContainer(stats.Container{
		Process:    process,
		Attributes: o.ContainerAttributes(),
		PodID:      c.GetSandboxId(),
		FinishedAt: timeOf(o.FinishedAt),
		LayerDir:   o.UpperDir,
		Resources:  func() *runtimeapi.LinuxContainerResources { return s.resourcesOf(o) },
	})
}

// timeOf takes nanoseconds since the epoch, or 0 for never.
func timeOf(nanos int64) time.Time {
	if nanos == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos)
}
