package shim

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// RunPodSandbox makes a pod's namespaces, and gives it a network.
func (s *Shim) RunPodSandbox(ctx context.Context, r *runtimeapi.RunPodSandboxRequest) (*runtimeapi.RunPodSandboxResponse, error) {
	if err := translate.CheckSandbox(r.GetConfig()); err != nil {
		return nil, err
	} else if err := s.mirror.Outage(); err != nil {
		return nil, err
	}
	if err := s.network.CheckHostPorts(ctx, r.GetConfig()); err != nil {
		return nil, err
	}
	id, err := s.pods.Run(ctx, r, s.containers)
	return &runtimeapi.RunPodSandboxResponse{PodSandboxId: id}, err
}

// StopPodSandbox kills a pod's containers and frees its address.
func (s *Shim) StopPodSandbox(ctx context.Context, r *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error) {
	p, err := s.findPod(ctx, r.GetPodSandboxId())
	if p != nil {
		_, _ = s.takeover.Complete(ctx, p) // It is the last chance to learn how to free the address.
		err = s.pods.Stop(ctx, p.ID, s.containers)
	}
	return &runtimeapi.StopPodSandboxResponse{}, calls.IgnoreNotFound(err)
}

// RemovePodSandbox stops a pod if need be, and removes all trace of it but its log files.
func (s *Shim) RemovePodSandbox(ctx context.Context, r *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error) {
	p, err := s.findPod(ctx, r.GetPodSandboxId())
	if p != nil {
		_, _ = s.takeover.Complete(ctx, p) // It is the last chance to learn how to free the address.
		if err = s.pods.Remove(ctx, p.ID, s.containers); err == nil {
			err = s.takeover.Forget(p.ID)
		}
	}
	return &runtimeapi.RemovePodSandboxResponse{}, calls.IgnoreNotFound(err)
}

// UpdatePodSandboxResources only takes note: a pod's cgroup is the kubelet's.
func (s *Shim) UpdatePodSandboxResources(ctx context.Context, r *runtimeapi.UpdatePodSandboxResourcesRequest) (*runtimeapi.UpdatePodSandboxResourcesResponse, error) {
	_, err := s.findPod(ctx, r.GetPodSandboxId())
	if err == nil {
		err = s.pods.Resize(ctx, r)
	}
	return &runtimeapi.UpdatePodSandboxResourcesResponse{}, err
}

// PodSandboxStatus has the pod's addresses while it is ready.
func (s *Shim) PodSandboxStatus(ctx context.Context, r *runtimeapi.PodSandboxStatusRequest) (*runtimeapi.PodSandboxStatusResponse, error) {
	p, err := s.findPod(ctx, r.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	reply := &runtimeapi.PodSandboxStatusResponse{Status: p.Status()}
	if r.GetVerbose() {
		reply.Info, err = verbose("info", s.podInfo(p))
	}
	return reply, err
}

// ListPodSandbox answers from memory.
func (s *Shim) ListPodSandbox(_ context.Context, r *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	pods, err := s.selectPods(r.GetFilter())
	return &runtimeapi.ListPodSandboxResponse{Items: mapped(pods, (*pod.Pod).Row)}, err
}

// StreamPodSandboxes is ListPodSandbox, in batches.
func (s *Shim) StreamPodSandboxes(r *runtimeapi.StreamPodSandboxesRequest, out grpc.ServerStreamingServer[runtimeapi.StreamPodSandboxesResponse]) error {
	list, err := s.ListPodSandbox(out.Context(), &runtimeapi.ListPodSandboxRequest{Filter: r.GetFilter()})
	return sendBatches(list.GetItems(), err, func(batch []*runtimeapi.PodSandbox) error {
		return out.Send(&runtimeapi.StreamPodSandboxesResponse{PodSandboxes: batch})
	})
}

func (s *Shim) selectPods(filter *runtimeapi.PodSandboxFilter) ([]*pod.Pod, error) {
	if err := s.mirror.Outage(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(s.pods.All(), func(p *pod.Pod) bool {
		return !strings.HasPrefix(p.ID, filter.GetId()) || s.pods.Unfinished(p) ||
			filter.GetState() != nil && filter.GetState().GetState() != p.State() ||
			!hasLabels(p.Sandbox.GetLabels(), filter.GetLabelSelector())
	}), nil
}
