package shim

import (
	"cmp"
	"context"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/feature/stream"
	"github.com/dockshim/dockshim/internal/host/network"
)

type streamCalls struct{ *parts }

func (s streamCalls) ExecSync(ctx context.Context, r *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
	return s.streams.ExecSync(ctx, r)
}

func (s streamCalls) Exec(ctx context.Context, r *runtimeapi.ExecRequest) (*runtimeapi.ExecResponse, error) {
	if err := s.outage(); err != nil { // Unlike a probe, it goes through Docker.
		return nil, err
	}
	return s.streams.Exec(ctx, r)
}

func (s streamCalls) Attach(ctx context.Context, r *runtimeapi.AttachRequest) (*runtimeapi.AttachResponse, error) {
	if err := s.outage(); err != nil {
		return nil, err
	}
	return s.streams.Attach(ctx, r)
}

func (s streamCalls) PortForward(ctx context.Context, r *runtimeapi.PortForwardRequest) (*runtimeapi.PortForwardResponse, error) {
	return s.streams.PortForward(ctx, r)
}

// RunningContainer implements stream.Locator.
func (s streamCalls) RunningContainer(id string) (stream.Target, error) {
	c, err := s.containers.FindForProbe(id)
	if err != nil {
		return stream.Target{}, err
	}
	return stream.Target{
		ID: c.ID, Cgroup: s.containers.CgroupOf(c), Pid: c.Pid, TTY: c.TTY, Stdin: c.Stdin, CDI: c.CDI, Hooked: c.Container.GetHooked(),
	}, nil
}

// SandboxNetNS implements stream.Locator.
func (s streamCalls) SandboxNetNS(id string) (string, error) {
	p, err := s.pods.Find(id)
	if err = cmp.Or(s.outage(), err); err == nil {
		err = p.RequireReady()
	}
	if err != nil || translate.HostNetwork(p.Sandbox) {
		return "", err
	}
	return network.NamespacePath(p.ID), nil
}
