package shim

import (
	"context"
	"errors"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/pod"
)

// RemovePods removes every pod and container, running or not, as the kubelet would. Run must be under way.
func (s *Shim) RemovePods(ctx context.Context) error {
	if !calls.Await(ctx, s.Started()) {
		return context.Cause(ctx)
	}
	err := calls.ForEach(s.pods.All(), func(p *pod.Pod) error {
		_, err := s.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: p.ID})
		return err
	})
	orphans, listErr := s.containers.List("")
	for _, c := range orphans {
		err = errors.Join(err, calls.IgnoreNotFound(s.containers.Remove(ctx, c.ID)))
	}
	return errors.Join(err, listErr)
}
