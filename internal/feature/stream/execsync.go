package stream

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/docker"
)

const (
	// maxSyncOutput is for stdout and stderr together. The kubelet refuses a reply over 16 MiB.
	maxSyncOutput = 16<<20 - 1<<10
	// outputTimeout is the wait for a child that holds a command's output open. Docker waits as long.
	outputTimeout = 2 * time.Second
)

var errNotStarted = errors.New("the command was not started")

// ExecSync runs a command to its end. If its time runs out or the caller gives
// up, the command is killed with all that it started.
func (s *Server) ExecSync(ctx context.Context, r *runtimeapi.ExecSyncRequest) (reply *runtimeapi.ExecSyncResponse, err error) {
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
	if target.Hooked {
		reply, err = s.runDirectly(ctx, target, r.GetCmd(), marker)
	}
	// Docker tells apart the causes for which a command can't start.
	if !target.Hooked || errors.Is(err, errNotStarted) {
		reply, err = s.runInDocker(ctx, target, r.GetCmd(), marker)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return reply, err
}

// runDirectly goes straight to runc, which halves the cost of a probe.
func (s *Server) runDirectly(ctx context.Context, target Target, args []string, marker string) (*runtimeapi.ExecSyncResponse, error) {
	request, err := json.Marshal(wrapper.Command{ContainerID: target.ID, Args: args, Env: []string{marker}})
	if err != nil {
		return nil, err
	}
	pidReader, pidWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	stdout, stderr := cappedBuffers()
	runner := &exec.Cmd{
		Path: wrapper.Path, Args: []string{wrapper.RunnerName}, Env: []string{}, Stdin: bytes.NewReader(request), Stdout: stdout, Stderr: stderr,
		ExtraFiles: []*os.File{pidWriter}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}, WaitDelay: outputTimeout,
	}
	err = runner.Start()
	_ = pidWriter.Close()
	awaitPid := sync.OnceValue(func() (pid int) {
		defer pidReader.Close()
		_, _ = fmt.Fscanln(pidReader, &pid)
		return pid
	})
	if err == nil {
		ended := make(chan error, 1)
		go func() { ended <- runner.Wait() }()
		select {
		case err = <-ended:
		case <-ctx.Done():
			s.abort(target, marker, awaitPid)
			return nil, ctx.Err()
		}
	}
	if pid := awaitPid(); runner.ProcessState != nil && !runner.ProcessState.Exited() {
		s.abort(target, marker, awaitPid)
		return nil, fmt.Errorf("the process that waited for the command was lost: %w", err)
	} else if pid == 0 {
		klog.V(4).InfoS("Cannot run a command without Docker", "container", target.ID, "err", err)
		return nil, errNotStarted
	}
	return &runtimeapi.ExecSyncResponse{Stdout: stdout.data, Stderr: stderr.data, ExitCode: int32(runner.ProcessState.ExitCode())}, nil
}

func (s *Server) runInDocker(ctx context.Context, target Target, args []string, marker string) (*runtimeapi.ExecSyncResponse, error) {
	cmd := docker.Command{Args: args, Env: append(deviceEnv(target), marker), Stdio: docker.Stdio{Stdout: true, Stderr: true}}
	id, err := s.engine.Streams().CreateExec(ctx, target.ID, cmd)
	if err != nil {
		return nil, err
	}
	reply, err := s.collect(ctx, id)
	if err != nil {
		s.abort(target, marker, func() int { return s.awaitPid(context.WithoutCancel(ctx), id) })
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

	stdout, stderr := cappedBuffers()
	if err := docker.Split(stdout, stderr, conn, false); err != nil {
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
	mu   *sync.Mutex
	room *int
}

func cappedBuffers() (stdout, stderr *cappedBuffer) {
	stdout = &cappedBuffer{mu: new(sync.Mutex), room: new(maxSyncOutput)}
	return stdout, new(*stdout)
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	kept := p[:min(len(p), *b.room)]
	b.data = append(b.data, kept...)
	*b.room -= len(kept)
	return len(p), nil
}
