package stream

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	utilexec "k8s.io/utils/exec"

	"github.com/dockshim/dockshim/internal/core/container"
)

// Exec returns the URL of a stream to a command, which starts when the client connects.
func (s *Server) Exec(_ context.Context, r *runtimeapi.ExecRequest) (*runtimeapi.ExecResponse, error) {
	target, err := s.commandTarget(r.GetContainerId(), r.GetCmd())
	if err != nil {
		return nil, err
	}
	url, err := s.offerSession("exec", wanted{r.Stdin, r.Stdout, r.Stderr, r.Tty}, func(ctx context.Context, client container.Client) error {
		code, err := target.Exec(ctx, r.GetCmd(), client)
		if err == nil && code != 0 {
			err = utilexec.CodeExitError{Code: code, Err: fmt.Errorf("exit code %d", code)}
		}
		return err
	})
	return &runtimeapi.ExecResponse{Url: url}, err
}

// Attach returns the URL of a stream to a container's first process.
func (s *Server) Attach(_ context.Context, r *runtimeapi.AttachRequest) (*runtimeapi.AttachResponse, error) {
	target, err := s.locator.RunningContainer(r.GetContainerId())
	if err != nil {
		return nil, err
	}
	url, err := s.offerSession("attach", wanted{r.Stdin, r.Stdout, r.Stderr, r.Tty}, target.Attach)
	return &runtimeapi.AttachResponse{Url: url}, err
}

func (s *Server) commandTarget(id string, args []string) (*container.Container, error) {
	if len(args) == 0 {
		return nil, fmt.Errorf("cmd is empty: %w", errdefs.ErrInvalidArgument)
	}
	for i, arg := range args {
		if !utf8.ValidString(arg) || strings.Contains(arg, "\x00") {
			return nil, fmt.Errorf("cmd[%d] holds a NUL or invalid UTF-8, which cannot be passed on: %w", i, errdefs.ErrInvalidArgument)
		}
	}
	return s.locator.RunningContainer(id)
}
