package stream

import (
	"context"
	"fmt"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker"
)

// Attach returns the URL of a stream to a container's main process. The end of
// the client's stdin closes that of a stdinOnce container without a tty, and
// detaches from any other.
func (s *Server) Attach(_ context.Context, r *runtimeapi.AttachRequest) (*runtimeapi.AttachResponse, error) {
	target, err := s.locator.RunningContainer(r.GetContainerId())
	if err != nil {
		return nil, err
	}
	want := docker.Stdio{Stdin: r.Stdin, Stdout: r.Stdout, Stderr: r.Stderr, TTY: r.Tty}
	url, err := s.offerSession("attach", want, func(ctx context.Context, client stdio) error {
		return s.attach(ctx, target, want, client)
	})
	return &runtimeapi.AttachResponse{Url: url}, err
}

func (s *Server) attach(ctx context.Context, target Target, want docker.Stdio, client stdio) error {
	want.Stderr = want.Stderr || want.TTY // the client wants a terminal's view, of a container that may have none
	if want.TTY {
		client.err = client.out
	}
	conn, err := s.engine.Attach(ctx, target.ID, want)
	if err != nil {
		return err
	}
	// Docker attaches to a stopped container too, and waits for it to start. No
	// input has been sent yet, so it was not this client that ended it.
	if details, err := s.engine.InspectContainer(ctx, target.ID); err != nil || !details.State.Running {
		conn.Close()
		if err != nil {
			return err
		}
		return fmt.Errorf("container %s has exited: %w", target.ID, errdefs.ErrFailedPrecondition)
	}
	return relay(ctx, client, process{
		conn:       conn,
		tty:        target.TTY,
		closeStdin: target.Stdin,
		pid:        func() int { return target.Pid },
		resize: func(ctx context.Context, height, width uint) error {
			return s.engine.ResizeContainer(ctx, target.ID, height, width)
		},
	})
}
