package stream

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	utilexec "k8s.io/utils/exec"

	"github.com/dockshim/dockshim/internal/docker"
)

const (
	// maxSyncOutput is for stdout and stderr together. The kubelet refuses a reply over 16 MiB.
	maxSyncOutput = 16<<20 - 1<<10
	// firstSizeWait lets a command start in a terminal of the right size.
	firstSizeWait = 100 * time.Millisecond
	execPoll      = 20 * time.Millisecond
)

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
	if err != nil {
		return nil, err
	}
	return &runtimeapi.ExecResponse{Url: url}, nil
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
	id, err := s.engine.Streams().CreateExec(ctx, target.ID, cmd)
	if err != nil {
		return err
	}
	cancelHangUp := func() bool { return false }
	if cmd.TTY {
		cancelHangUp = context.AfterFunc(ctx, func() { s.hangUp(context.WithoutCancel(ctx), target, id) })
	}
	conn, err := s.engine.Streams().StartExec(ctx, id, cmd.TTY)
	if err != nil {
		return err
	}
	if cmd.Height > 0 {
		_ = s.engine.Streams().ResizeExec(ctx, id, cmd.Height, cmd.Width) // for an old Docker; fails if the command was quick
	}

	var pid atomic.Int64
	pid.Store(pidUnknown)
	go func() { pid.Store(int64(s.awaitPid(ctx, id))) }()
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
			return s.engine.Streams().ResizeExec(ctx, id, height, width)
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
	state, err := s.awaitExit(context.WithoutCancel(ctx), id)
	if err == nil && state.ExitCode != 0 {
		err = utilexec.CodeExitError{Code: state.ExitCode, Err: fmt.Errorf("exit code %d", state.ExitCode)}
	}
	return err
}

// ExecSync runs a command to its end. If its time runs out or the caller gives
// up, the command is killed with all that it started.
func (s *Server) ExecSync(ctx context.Context, r *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
	target, err := s.commandTarget(r.GetContainerId(), r.GetCmd())
	if err != nil {
		return nil, err
	}
	if r.Timeout > 0 {
		timeout := time.Duration(min(r.Timeout, math.MaxInt32)) * time.Second
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("command timed out after %v: %w", timeout, context.DeadlineExceeded))
		defer cancel()
	}

	marker := markerName + "=" + rand.Text()
	cmd := docker.Command{Args: r.Cmd, Env: append(deviceEnv(target), marker), Stdio: docker.Stdio{Stdout: true, Stderr: true}}
	id, err := s.engine.Streams().CreateExec(ctx, target.ID, cmd)
	if err != nil {
		return nil, err
	}
	reply, err := s.collect(ctx, id)
	if err != nil {
		s.abort(ctx, target, id, marker)
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}
	return reply, err
}

func (s *Server) collect(ctx context.Context, id string) (*runtimeapi.ExecSyncResponse, error) {
	conn, err := s.engine.Streams().StartExec(ctx, id, false)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Close)()

	room := maxSyncOutput
	stdout, stderr := cappedBuffer{room: &room}, cappedBuffer{room: &room}
	if err := docker.Split(&stdout, &stderr, conn, false); err != nil {
		return nil, fmt.Errorf("read the command's output: %w", err)
	}
	state, err := s.awaitExit(ctx, id)
	if err != nil {
		return nil, err
	}
	// Docker says on stdout why a command couldn't start. That must not become an
	// error: the kubelet would ignore it, and the probe would never fail.
	if state.Pid == 0 {
		stdout, stderr = stderr, stdout
	}
	return &runtimeapi.ExecSyncResponse{Stdout: stdout.data, Stderr: stderr.data, ExitCode: int32(state.ExitCode)}, nil
}

// A cappedBuffer keeps what fits into the room that it shares, and discards the rest.
type cappedBuffer struct {
	data []byte
	room *int
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	kept := p[:min(len(p), *b.room)]
	b.data = append(b.data, kept...)
	*b.room -= len(kept)
	return len(p), nil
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

// awaitExit returns the state of an exec whose output has ended. The first
// answer is nearly always the last.
func (s *Server) awaitExit(ctx context.Context, id string) (docker.ExecState, error) {
	state, err := s.pollExec(ctx, id, func(state docker.ExecState) bool { return !state.Running })
	if err == nil && !state.Ended() {
		err = fmt.Errorf("the command never started, as its container stopped or was paused: %w", errdefs.ErrFailedPrecondition)
	}
	return state, err
}

// awaitPid returns the id of an exec's process once it has one, or else 0.
func (s *Server) awaitPid(ctx context.Context, id string) int {
	ctx, cancel := context.WithTimeout(ctx, setupTimeout)
	defer cancel()
	state, _ := s.pollExec(ctx, id, func(state docker.ExecState) bool { return state.Pid != 0 || state.Ended() })
	return state.Pid
}

func (s *Server) pollExec(ctx context.Context, id string, done func(docker.ExecState) bool) (docker.ExecState, error) {
	for delay := execPoll; ; delay = min(2*delay, time.Second) {
		state, err := s.engine.Streams().InspectExec(ctx, id)
		if err != nil || done(state) {
			return state, err
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return state, context.Cause(ctx)
		}
	}
}
