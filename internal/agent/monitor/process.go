//go:build linux

package monitor

import (
	"os"
	"sync"

	taskapi "github.com/containerd/containerd/api/runtime/task/v2"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/dockshim/dockshim/internal/agent/control"
)

// process is what the task API tells of a container's first process, or of an exec.
type process struct {
	containerID, execID, bundle string
	fifos                       *control.Stdio
	terminal                    bool
	// Each of these is closed once.
	ended, deleted chan struct{}
	markDeleted    func()

	mu        sync.Mutex
	child     child // Zero until it has been made.
	state     tasktypes.Status
	exit      exit
	inputHold *os.File
}

func newProcess(r *runtime, execID string, fifos *control.Stdio, terminal bool) *process {
	p := &process{
		containerID: r.id, execID: execID, bundle: r.how.Bundle, fifos: fifos, terminal: terminal,
		ended: make(chan struct{}), deleted: make(chan struct{}), state: tasktypes.Status_CREATED,
	}
	p.markDeleted = sync.OnceFunc(func() { close(p.deleted) })
	return p
}

func (p *process) describe() *taskapi.StateResponse {
	p.mu.Lock()
	defer p.mu.Unlock()
	return &taskapi.StateResponse{
		ID: p.containerID, ExecID: p.execID, Bundle: p.bundle, Pid: uint32(p.child.pid), Status: p.state,
		Stdin: p.fifos.GetStdin(), Stdout: p.fifos.GetStdout(), Stderr: p.fifos.GetStderr(), Terminal: p.terminal,
		ExitStatus: uint32(p.exit.code), ExitedAt: timestamppb.New(p.exit.at),
	}
}

func (p *process) setChild(made child) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.child = made
}

// errFinished tells Docker, in containerd's words, of a process that has ended.
var errFinished = status.Error(codes.NotFound, "process already finished")

func (p *process) signal(signal unix.Signal) error {
	p.mu.Lock()
	made := p.child
	p.mu.Unlock()
	if made.signal == nil {
		return errFinished
	}
	sent, err := made.signal(signal)
	if !sent {
		return errFinished
	}
	return err
}

// setState leaves a process that has ended as it is.
func (p *process) setState(state tasktypes.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state != tasktypes.Status_STOPPED {
		p.state = state
	}
}

func (p *process) require(state tasktypes.Status) error {
	if now := p.describe().GetStatus(); now != state {
		return status.Errorf(codes.FailedPrecondition, "the process is %s, and not %s", now, state)
	}
	return nil
}

func (p *process) end(e exit) {
	p.releaseInput()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state, p.exit = tasktypes.Status_STOPPED, e
	close(p.ended)
}

// holdInput keeps Docker's fifo from ending before dockerd has opened it, or when dockerd restarts.
func (p *process) holdInput() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if path := p.fifos.GetStdin(); path != "" {
		p.inputHold, err = os.OpenFile(path, os.O_RDWR|unix.O_NONBLOCK, 0)
	}
	return err
}

func (p *process) releaseInput() {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.inputHold.Close()
}

// copyInput lasts until the fifo or the process has ended.
func (p *process) copyInput(fifo *os.File, to stdio) {
	if fifo == nil {
		return
	}
	go func() {
		to.feed(fifo)
		to.closeInput()
	}()
	go func() {
		<-p.ended
		_ = fifo.Close()
	}()
}
