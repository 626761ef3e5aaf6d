package shim

import (
	"context"
	"fmt"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/network"
	"github.com/dockshim/dockshim/internal/stream"
	"github.com/dockshim/dockshim/internal/translate"
)

func (s *service) ExecSync(ctx context.Context, r *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
	return s.streams.ExecSync(ctx, r)
}

func (s *service) Exec(ctx context.Context, r *runtimeapi.ExecRequest) (*runtimeapi.ExecResponse, error) {
	return s.streams.Exec(ctx, r)
}

func (s *service) Attach(ctx context.Context, r *runtimeapi.AttachRequest) (*runtimeapi.AttachResponse, error) {
	return s.streams.Attach(ctx, r)
}

func (s *service) PortForward(ctx context.Context, r *runtimeapi.PortForwardRequest) (*runtimeapi.PortForwardResponse, error) {
	return s.streams.PortForward(ctx, r)
}

// RunningContainer implements stream.Locator.
func (s *service) RunningContainer(id string) (stream.Target, error) {
	c, err := s.findRunning(id)
	if err != nil {
		return stream.Target{}, err
	}
	return stream.Target{ID: c.ID, Cgroup: s.cgroupOf(c), Pid: c.Pid, TTY: c.TTY, Stdin: c.Stdin, CDI: c.CDI}, nil
}

// SandboxNetNS implements stream.Locator.
func (s *service) SandboxNetNS(id string) (string, error) {
	p, err := s.findPod(id)
	if err == nil {
		err = p.requireReady()
	}
	if err != nil || translate.HostNetwork(p.sandbox) {
		return "", err
	}
	return network.NamespacePath(p.id), nil
}

func (s *service) findRunning(prefix string) (*translate.Object, error) {
	c, err := s.findContainer(prefix)
	if err == nil && !c.Running() {
		return nil, fmt.Errorf("container %s is not running: %w", c.ID, errdefs.ErrFailedPrecondition)
	}
	return c, err
}
