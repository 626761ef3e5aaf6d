//go:build linux

package monitor

import (
	"context"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/dockshim/dockshim/internal/agent/control"
)

// controlService answers the calls that control.proto describes.
type controlService struct{ m *monitor }

func (s controlService) Exec(ctx context.Context, r *control.ExecRequest) (*control.ExecResponse, error) {
	return s.m.runForDockshim(ctx, r)
}

func (s controlService) Attach(ctx context.Context, r *control.AttachRequest) (*emptypb.Empty, error) {
	streams, err := s.m.streams.find(r.GetContainerId())
	if err != nil {
		return nil, err
	}
	return done, streams.attach(ctx, r)
}

func (s controlService) ReopenLog(_ context.Context, r *control.LogRequest) (*emptypb.Empty, error) {
	streams, err := s.m.streams.find(r.GetContainerId())
	if err != nil {
		return nil, err
	}
	return done, streams.log.Reopen()
}

func (s controlService) TakeStdio(_ context.Context, r *control.TakeStdioRequest) (*control.TakeStdioResponse, error) {
	return s.m.takeStdio(r)
}

func (s controlService) FinishLog(_ context.Context, r *control.LogRequest) (*emptypb.Empty, error) {
	if streams, err := s.m.streams.find(r.GetContainerId()); err == nil {
		streams.finish()
	}
	return done, nil
}
