package shim

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/admin/takeover"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

type containerCalls struct{ *parts }

// CreateContainer makes a container in a ready sandbox, from an image that is already here.
func (s containerCalls) CreateContainer(ctx context.Context, r *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	if err := translate.CheckContainer(r.GetConfig(), r.GetSandboxConfig()); err != nil {
		return nil, err
	} else if _, err := s.findPod(ctx, r.GetPodSandboxId()); err != nil {
		return nil, err
	}
	id, err := s.containers.Create(ctx, r)
	return &runtimeapi.CreateContainerResponse{ContainerId: id}, err
}

func (s containerCalls) StartContainer(ctx context.Context, r *runtimeapi.StartContainerRequest) (*runtimeapi.StartContainerResponse, error) {
	return &runtimeapi.StartContainerResponse{}, s.startNamed(ctx, r.GetContainerId())
}

func (s containerCalls) StopContainer(ctx context.Context, r *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error) {
	grace := time.Duration(min(max(r.GetTimeout(), 0), math.MaxInt32)) * time.Second
	return &runtimeapi.StopContainerResponse{}, calls.IgnoreNotFound(s.containers.Stop(ctx, r.GetContainerId(), grace))
}

func (s containerCalls) RemoveContainer(ctx context.Context, r *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error) {
	return &runtimeapi.RemoveContainerResponse{}, calls.IgnoreNotFound(s.containers.Remove(ctx, r.GetContainerId()))
}

func (s containerCalls) UpdateContainerResources(ctx context.Context, r *runtimeapi.UpdateContainerResourcesRequest) (*runtimeapi.UpdateContainerResourcesResponse, error) {
	if r.GetWindows() != nil {
		return nil, fmt.Errorf("windows: not supported: this is a Linux node: %w", errdefs.ErrFailedPrecondition)
	}
	return &runtimeapi.UpdateContainerResourcesResponse{}, s.containers.Limits.Update(ctx, r.GetContainerId(), r.GetLinux())
}

func (s containerCalls) ReopenContainerLog(ctx context.Context, r *runtimeapi.ReopenContainerLogRequest) (*runtimeapi.ReopenContainerLogResponse, error) {
	c, err := s.containers.FindRunning(r.GetContainerId())
	if err == nil {
		err = s.containers.Logs.Reopen(ctx, c)
	}
	return &runtimeapi.ReopenContainerLogResponse{}, err
}

// ContainerStatus never asks Docker, even when verbose: that is when a container is likely to be stuck.
func (s containerCalls) ContainerStatus(_ context.Context, r *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	c, err := s.containers.Find(r.GetContainerId())
	if err != nil {
		return nil, err
	} else if !c.HasStatus() {
		return nil, fmt.Errorf("container %s is not running, and Docker has yet to tell its exit code: %w", c.ID, errdefs.ErrUnavailable)
	}
	reply := &runtimeapi.ContainerStatusResponse{Status: s.containers.Status(c)}
	if c.Adopted {
		takeover.NameImage(reply.Status, s.images.Known(c.Container.GetImageId()))
	}
	if r.GetVerbose() {
		reply.Info, err = verbose("info", s.containerInfo(c))
	}
	return reply, err
}

func (s containerCalls) ListContainers(_ context.Context, r *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	containers, err := s.selectContainers(r.GetFilter())
	return &runtimeapi.ListContainersResponse{Containers: mapped(containers, (*translate.Object).ContainerRow)}, err
}

func (s containerCalls) StreamContainers(r *runtimeapi.StreamContainersRequest, out grpc.ServerStreamingServer[runtimeapi.StreamContainersResponse]) error {
	list, err := s.ListContainers(out.Context(), &runtimeapi.ListContainersRequest{Filter: r.GetFilter()})
	return sendBatches(list.GetContainers(), err, func(batch []*runtimeapi.Container) error {
		return out.Send(&runtimeapi.StreamContainersResponse{Containers: batch})
	})
}

func (s *parts) selectContainers(filter *runtimeapi.ContainerFilter) ([]*translate.Object, error) {
	containers, err := s.containers.WithPrefix(filter.GetId())
	return slices.DeleteFunc(containers, func(c *translate.Object) bool {
		return !strings.HasPrefix(c.Container.GetSandboxId(), filter.GetPodSandboxId()) ||
			filter.GetState() != nil && filter.GetState().GetState() != c.Phase ||
			!hasLabels(c.Container.GetLabels(), filter.GetLabelSelector())
	}), err
}
