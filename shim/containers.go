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
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// CreateContainer makes a container in a ready sandbox, from an image that is already here.
func (s *Shim) CreateContainer(ctx context.Context, r *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	if err := translate.CheckContainer(r.GetConfig(), r.GetSandboxConfig()); err != nil {
		return nil, err
	}
	if _, err := s.findPod(ctx, r.GetPodSandboxId()); err != nil {
		return nil, err
	}
	id, err := s.containers.Create(ctx, r)
	return &runtimeapi.CreateContainerResponse{ContainerId: id}, err
}

// StartContainer succeeds too for a container that already runs.
func (s *Shim) StartContainer(ctx context.Context, r *runtimeapi.StartContainerRequest) (*runtimeapi.StartContainerResponse, error) {
	return &runtimeapi.StartContainerResponse{}, s.containers.Start(ctx, r.GetContainerId())
}

// StopContainer succeeds too for a container that has ended, or is gone.
func (s *Shim) StopContainer(ctx context.Context, r *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error) {
	grace := time.Duration(min(max(r.GetTimeout(), 0), math.MaxInt32)) * time.Second
	return &runtimeapi.StopContainerResponse{}, calls.IgnoreNotFound(s.containers.Stop(ctx, r.GetContainerId(), grace))
}

// RemoveContainer kills it if need be. One that is gone is no error.
func (s *Shim) RemoveContainer(ctx context.Context, r *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error) {
	return &runtimeapi.RemoveContainerResponse{}, calls.IgnoreNotFound(s.containers.Remove(ctx, r.GetContainerId()))
}

// UpdateContainerResources changes the limits that it names, and keeps the rest.
func (s *Shim) UpdateContainerResources(ctx context.Context, r *runtimeapi.UpdateContainerResourcesRequest) (*runtimeapi.UpdateContainerResourcesResponse, error) {
	if r.GetWindows() != nil {
		return nil, fmt.Errorf("windows: not supported: this is a Linux node: %w", errdefs.ErrFailedPrecondition)
	}
	return &runtimeapi.UpdateContainerResourcesResponse{}, s.containers.Update(ctx, r.GetContainerId(), r.GetLinux())
}

// ReopenContainerLog follows the kubelet's renaming of a log file.
func (s *Shim) ReopenContainerLog(ctx context.Context, r *runtimeapi.ReopenContainerLogRequest) (*runtimeapi.ReopenContainerLogResponse, error) {
	c, err := s.containers.FindRunning(r.GetContainerId())
	if err == nil {
		err = c.ReopenLog(ctx)
	}
	return &runtimeapi.ReopenContainerLogResponse{}, err
}

// ContainerStatus never asks Docker, even when verbose: that is when a container is likely to be stuck.
func (s *Shim) ContainerStatus(_ context.Context, r *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	c, err := s.containers.Find(r.GetContainerId())
	if err != nil {
		return nil, err
	} else if !c.HasStatus() {
		return nil, fmt.Errorf("container %s is not running, and Docker has yet to tell its exit code: %w", c.ID, errdefs.ErrUnavailable)
	}
	reply := &runtimeapi.ContainerStatusResponse{Status: c.Status()}
	if c.Adopted {
		takeover.NameImage(reply.Status, s.images.Known(c.Record.GetImageId()))
	}
	if r.GetVerbose() {
		reply.Info, err = verbose("info", s.containerInfo(c))
	}
	return reply, err
}

// ListContainers answers from memory.
func (s *Shim) ListContainers(_ context.Context, r *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	containers, err := s.selectContainers(r.GetFilter())
	return &runtimeapi.ListContainersResponse{Containers: mapped(containers, (*container.Container).Row)}, err
}

// StreamContainers is ListContainers, in batches.
func (s *Shim) StreamContainers(r *runtimeapi.StreamContainersRequest, out grpc.ServerStreamingServer[runtimeapi.StreamContainersResponse]) error {
	list, err := s.ListContainers(out.Context(), &runtimeapi.ListContainersRequest{Filter: r.GetFilter()})
	return sendBatches(list.GetContainers(), err, func(batch []*runtimeapi.Container) error {
		return out.Send(&runtimeapi.StreamContainersResponse{Containers: batch})
	})
}

func (s *Shim) selectContainers(filter *runtimeapi.ContainerFilter) ([]*container.Container, error) {
	containers, err := s.containers.List(filter.GetId())
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(containers, func(c *container.Container) bool {
		return !strings.HasPrefix(c.PodID, filter.GetPodSandboxId()) ||
			filter.GetState() != nil && filter.GetState().GetState() != c.Phase ||
			!hasLabels(c.Record.GetLabels(), filter.GetLabelSelector())
	}), nil
}
