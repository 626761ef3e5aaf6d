//go:build linux

package monitor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	tasktypes "github.com/containerd/containerd/api/types/task"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/oci"
)

const (
	// dockerLinger is as long as Docker waits for the output of an exec's children.
	dockerLinger = 2 * time.Second
	// dockerPatience is how long Docker is told of an exec's exit. If it has restarted, it no longer knows the exec.
	dockerPatience = time.Minute
)

// exec is a further process in a container, which Docker or dockshim has asked for.
type exec struct {
	*process
	runtime *runtime
	spec    []byte // Its OCI process.
	// firstSize is that of its terminal, if it is known before the start.
	firstSize unix.Winsize

	sizing sync.Mutex
	stdio  stdio
	size   unix.Winsize // The latest that was asked for.
}

// refusalError says why the runtime could not start a command.
type refusalError struct{ error }

// startExec returns once the process runs. The function that it returns sees the process to its end.
func (m *monitor) startExec(e *exec, linger time.Duration) (follow func(), _ error) {
	peer, err := openPeer(e.fifos.GetStdin(), e.fifos.GetStdout(), e.fifos.GetStderr())
	if err != nil {
		return nil, err
	}
	pidFile := e.runtime.folder.Path("exec-" + e.execID)
	defer os.Remove(pidFile)
	made, err := m.launch(e.runtime, e.process, func(w *wiring) (child, error) {
		if e.runtime.inGVisor() {
			return m.execInGVisor(e, w, pidFile)
		}
		return m.children.launch(pidFile, func() error {
			if err := e.runtime.exec(e.spec, w, pidFile); err != nil {
				return refusalError{err}
			}
			return nil
		})
	})
	if err != nil {
		peer.close()
		return nil, err
	}
	e.setChild(made.child)
	e.setState(tasktypes.Status_RUNNING)
	_ = e.resize(func() { e.stdio = made.stdio }) // It fails only if the terminal has ended.
	e.copyInput(peer.in, made.stdio)
	pumps := startPumps(made.stdio, peer.out, peer.err)
	return func() {
		e.end(<-made.exited)
		pumps.finish(linger)
		made.stdio.closeInput()
		go func() {
			<-pumps.delivered
			_ = made.stdio.in.Close()
		}()
	}, nil
}

// resize makes a change, and then gives the terminal its size. Either may come first.
func (e *exec) resize(change func()) error {
	e.sizing.Lock()
	defer e.sizing.Unlock()
	change()
	if e.size == (unix.Winsize{}) {
		return nil
	}
	return e.stdio.resize(e.size)
}

func (m *monitor) forgetExec(e *exec) {
	m.execs.remove(e.execID, e)
	e.releaseInput()
	e.markDeleted()
}

// startForDocker starts an exec that the task API has described.
func (m *monitor) startForDocker(e *exec) error {
	if err := e.require(tasktypes.Status_CREATED); err != nil {
		return err
	}
	follow, err := m.startExec(e, dockerLinger)
	if err != nil {
		return fmt.Errorf("OCI runtime exec failed: %w", err)
	}
	go func() {
		follow()
		endedAt := time.Now()
		e.runtime.announceExit(e.process, func() bool { return time.Since(endedAt) < dockerPatience })
		m.forgetExec(e)
	}()
	return nil
}

// runForDockshim runs a command to its end. Docker never hears of it.
func (m *monitor) runForDockshim(ctx context.Context, r *control.ExecRequest) (*control.ExecResponse, error) {
	runtime, err := m.runtimeForExec(r.GetContainerId())
	if err != nil {
		return nil, err
	}
	e := &exec{process: newProcess(runtime, r.GetExecId(), r.GetStdio(), r.GetTerminal()), runtime: runtime}
	e.firstSize = unix.Winsize{Row: uint16(r.GetHeight()), Col: uint16(r.GetWidth())}
	e.spec, err = oci.ExecProcess(runtime.how.Bundle, oci.Command{
		Args: r.GetArgs(), Env: r.GetEnv(), Terminal: r.GetTerminal(), ConsoleSize: specs.Box{Height: uint(r.GetHeight()), Width: uint(r.GetWidth())},
	})
	if err != nil {
		return nil, status.Error(codes.NotFound, err.Error())
	}
	if err := m.execs.add(e.execID, e); err != nil {
		return nil, err
	}
	defer m.forgetExec(e)
	follow, err := m.startExec(e, time.Duration(r.GetLinger()))
	if refusal, refused := errors.AsType[refusalError](err); refused {
		return &control.ExecResponse{ExitCode: refusal.exitCode(), Refusal: strings.ToValidUTF8(refusal.Error(), "?")}, nil
	} else if err != nil {
		return nil, err
	}
	if e.terminal { // An abandoned shell would stay for ever.
		defer context.AfterFunc(ctx, func() { _ = e.signal(unix.SIGHUP) })()
	}
	follow()
	return &control.ExecResponse{ExitCode: int32(e.describe().GetExitStatus())}, nil
}

// runtimeForExec also serves a container whose parent is containerd's own shim.
func (m *monitor) runtimeForExec(id string) (*runtime, error) {
	t, err := m.tasks.find(id)
	if err != nil {
		runtime, err := openRuntime(m.home.Containers().Folder(id))
		if err != nil {
			return nil, status.Error(codes.NotFound, err.Error())
		}
		return runtime, nil
	}
	if state := t.first.describe().GetStatus(); state == tasktypes.Status_PAUSED || state == tasktypes.Status_STOPPED {
		return nil, status.Errorf(codes.FailedPrecondition, "container %s is %s", id, strings.ToLower(state.String()))
	}
	return t.runtime, nil
}

// exitCode is what a shell gives for the same cause.
func (e refusalError) exitCode() int32 {
	if cause := e.Error(); strings.Contains(cause, "not found") || strings.Contains(cause, unix.ENOENT.Error()) || strings.Contains(cause, "error finding executable") {
		return 127
	}
	return 126
}
