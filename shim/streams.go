package shim

import (
	"cmp"
	"context"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/feature/stream"
	"github.com/dockshim/dockshim/internal/host/network"
)

// ExecSync runs the command of an exec probe.
func (s *Shim) ExecSync(ctx context.Context, r *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
	return s.streams.ExecSync(ctx, r)
}

// Exec returns a URL that works once.
func (s *Shim) Exec(ctx context.Context, r *runtimeapi.ExecRequest) (*runtimeapi.ExecResponse, error) {
	return s.streams.Exec(ctx, r)
}

// Attach returns a URL that works once.
func (s *Shim) Attach(ctx context.Context, r *runtimeapi.AttachRequest) (*runtimeapi.AttachResponse, error) {
	return s.streams.Attach(ctx, r)
}

// PortForward returns a URL that works once.
func (s *Shim) PortForward(ctx context.Context, r *runtimeapi.PortForwardRequest) (*runtimeapi.PortForwardResponse, error) {
	return s.streams.PortForward(ctx, r)
}

// RunningContainer implements stream.Locator.
func (s *Shim) RunningContainer(id string) (*container.Container, error) {
	return s.containers.FindForExec(id)
}

// PodNetwork implements stream.Locator.
func (s *Shim) PodNetwork(id string) (stream.PodNetwork, error) {
	p, err := s.pods.Find(id)
	if err = cmp.Or(s.mirror.Outage(), err); err == nil {
		err = p.RequireReady()
	}
	if err != nil || translate.HostNetwork(p.Sandbox) {
		return stream.PodNetwork{}, err
	}
	return stream.PodNetwork{Namespace: network.NamespacePath(p.ID), GVisor: p.GVisor()}, nil
}
