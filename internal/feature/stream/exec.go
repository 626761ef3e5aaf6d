package stream

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	utilexec "k8s.io/utils/exec"

	"github.com/dockshim/dockshim/internal/docker"
)

// firstSizeWait lets a command start in a terminal of the right size.
const firstSizeWait = 100 * time.Millisecond

// Exec returns the URL of a stream to a command, which starts when the client connects.
func (s *Server) Exec(_ context.Context, r *runtimeapi.ExecRequest) (*runtimeapi.ExecResponse, error) {
	target, err := s.commandTarget(r.GetContainerId(), r.GetCmd())
	if err != nil {
		return nil, err
	}
	cmd := docker.Command{Args: r.Cmd, Stdio: docker.Stdio{Stdin: r.Stdin, Stdout: r.Stdout, Stderr: r.Stderr, TTY: r.Tty}}
	url, err := s.offerSession("exec", cmd.Stdio, func(ctx context.Context, client stdio) error {
		return s.exec(ctx, target, cmd, client)
	})
	return &runtimeapi.ExecResponse{Url: url}, err
}

func (s *Server) exec(ctx context.Context, target Target, cmd docker.Command, client stdio) error {
	if cmd.TTY {
		select {
		case size := <-client.resize:
			cmd.Height, cmd.Width = uint(size.Height), uint(size.Width)
		case <-time.After(firstSizeWait):
		}
	}
	cmd.Stdout = true // wanted or not, its end is how we learn of the exit
	cmd.Env = deviceEnv(target)
	id, err := s.engine.CreateExec(ctx, target.ID, cmd)
	if err != nil {
		return err
	}
	cancelHangUp := func() bool { return false }
	if cmd.TTY {
		cancelHangUp = context.AfterFunc(ctx, func() { s.hangUp(context.WithoutCancel(ctx), target, id) })
	}
	conn, err := s.engine.StartExec(ctx, id, cmd.TTY)
	if err != nil {
		return err
	}
	if cmd.Height > 0 {
		_ = s.engine.ResizeExec(ctx, id, cmd.Height, cmd.Width) // for an old Docker; fails if the command was quick
	}

	var pid atomic.Int64
	pid.Store(pidUnknown)
	go func() { pid.Store(int64(s.engine.AwaitPid(ctx, id))) }()
	outputEnded := make(chan struct{})
	stdout := &refusalFilter{stdout: client.out, tty: cmd.TTY, notStarted: func() bool {
		return pid.Load() <= 0 && s.notStarted(ctx, id, cmd.TTY, outputEnded)
	}}
	client.out = stdout
	err = relay(ctx, client, process{
		conn:       conn,
		ended:      outputEnded,
		tty:        cmd.TTY,
		closeStdin: !cmd.TTY,
		pid:        func() int { return int(pid.Load()) },
		resize: func(ctx context.Context, height, width uint) error {
			return s.engine.ResizeExec(ctx, id, height, width)
		},
	})
	if err != nil {
		return err
	}
	cancelHangUp()
	if err := stdout.err(); err != nil {
		return err
	}
	// All of the output has been sent, even if the client stalled over the last of it.
	state, err := s.engine.AwaitExit(context.WithoutCancel(ctx), id)
	if err == nil && state.ExitCode != 0 {
		err = utilexec.CodeExitError{Code: state.ExitCode, Err: fmt.Errorf("exit code %d", state.ExitCode)}
	}
	return err
}

func (s *Server) commandTarget(id string, args []string) (Target, error) {
	if len(args) == 0 {
		return Target{}, fmt.Errorf("cmd is empty: %w", errdefs.ErrInvalidArgument)
	}
	for i, arg := range args {
		if !utf8.ValidString(arg) || strings.Contains(arg, "\x00") {
			return Target{}, fmt.Errorf("cmd[%d] holds a NUL or invalid UTF-8, which Docker cannot pass on: %w", i, errdefs.ErrInvalidArgument)
		}
	}
	return s.locator.RunningContainer(id)
}
