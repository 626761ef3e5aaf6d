//go:build linux

package monitor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"sync"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v2"
	tasktypes "github.com/containerd/containerd/api/types/task"
	runc "github.com/containerd/go-runc"
	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/crilog"
)

// exitDelay is how long after the runtime we may learn of an exit.
const exitDelay = time.Second

// task is one run of a container, from containerd's Create until its Delete.
type task struct {
	monitor *monitor
	runtime *runtime
	first   *process
	streams *streams
	cgroup  cgroup
	// oneStep means that the program runs from Create on, which spares a second run of runc.
	// gVisor needs it, and other runtimes can't have it: NVIDIA's adds GPUs at `create`, and passes `run` on as it is.
	oneStep bool
	// started is closed when containerd has had its Start, or never will. Until then it must not hear of an exit.
	started     chan struct{}
	markStarted func()
	// exited is closed as soon as its first process has ended.
	exited chan struct{}

	changing sync.Mutex // Held while the runtime changes the container.

	mu     sync.Mutex
	status control.Status // Zero until the program runs.
}

// createTask makes a container's process, or leaves nothing.
func (m *monitor) createTask(r *taskapi.CreateTaskRequest) (*task, error) {
	go prepareForMove()
	goruntime.Gosched() // The process has one thread for goroutines, and that one must start now.
	// 1. Find out how it is to be run.
	runtime, err := openRuntime(m.home.Containers().Folder(r.GetID()))
	if err != nil {
		return nil, err
	} else if runtime.edits.Monitor == nil {
		return nil, fmt.Errorf("the edits of container %s are not for a monitor", r.GetID())
	}
	t := &task{
		monitor: m, runtime: runtime, oneStep: runtime.inGVisor() || runtime.isRunc() && !runtime.folder.HasBarrier(),
		started: make(chan struct{}), exited: make(chan struct{}),
		first: newProcess(runtime, "", &control.Stdio{Stdin: r.GetStdin(), Stdout: r.GetStdout(), Stderr: r.GetStderr()}, r.GetTerminal()),
	}
	t.markStarted = sync.OnceFunc(func() { close(t.started) })
	// 2. Open its log and its input, so that it never runs without them.
	log, err := crilog.Open(runtime.edits.Monitor.LogPath, m.counters, os.Stderr)
	if err != nil {
		return nil, err
	}
	input, err := openReader(r.GetStdin())
	if err == nil {
		err = t.first.holdInput()
	}
	// 3. Have the runtime make it.
	var made launched
	if err == nil {
		made, err = t.launch()
	}
	if err != nil {
		log.Close()
		t.first.releaseInput()
		_ = input.Close()
		return nil, err
	}
	// 4. Move its stdio, and wait for its end.
	t.first.setChild(made.child)
	t.first.copyInput(input, made.stdio)
	t.streams = m.startStreams(runtime.folder, made.stdio, log, r.GetStdout(), r.GetStderr())
	m.tasks.replace(r.GetID(), t)
	if t.oneStep {
		err = t.saveStart(made.at)
	}
	go t.follow(made.exited, m.ooms.watch(t.cgroup))
	if err != nil {
		return nil, errors.Join(err, t.delete())
	}
	keepFindable(r.GetBundle())
	return t, nil
}

// launch edits the spec and runs the runtime. If mounts must be staged, both happen on a thread that then ends.
func (t *task) launch() (made launched, err error) {
	r := t.runtime
	done := make(chan struct{})
	go func() {
		defer close(done)
		if r.edits.NeedsStage() {
			goruntime.LockOSThread()
		}
		made, err = t.monitor.launch(r, t.first, t.makeContainer)
	}()
	<-done
	if err != nil && r.hasRecord() {
		err = errors.Join(err, t.monitor.children.run(r.deleteByForce))
	}
	return made, err
}

func (t *task) makeContainer(w *wiring) (child, error) {
	r := t.runtime
	if err := r.edits.EditBundle(r.folder, r.how.Bundle); err != nil {
		return child{}, err
	}
	path, err := r.edits.CgroupOfBundle(r.how.Bundle)
	if err != nil {
		return child{}, err
	}
	t.cgroup = cgroup(path)
	t.monitor.ooms.open(t.cgroup)
	if r.inGVisor() {
		return t.startInGVisor(w)
	}
	return t.monitor.children.launch(r.how.PIDFile, func() error { return t.createWithRunc(w) })
}

func (t *task) createWithRunc(w *wiring) error {
	r := t.runtime
	bundle, options := r.edits.RuntimeBundle(r.folder, r.how.Bundle), &runc.CreateOpts{IO: w, PidFile: r.how.PIDFile, Detach: t.oneStep}
	if w.console != nil {
		options.ConsoleSocket = w.console
	}
	err := r.call(func(ctx context.Context, client *runc.Runc) error {
		if !t.oneStep {
			return client.Create(ctx, r.id, bundle, options)
		}
		_, err := client.Run(ctx, r.id, bundle, options)
		return err
	})
	if err != nil {
		return errCreate(err)
	}
	return nil
}

// errCreate has the words from which, with the cause, Docker takes an exit code.
func errCreate(cause error) error { return fmt.Errorf("OCI runtime create failed: %w", cause) }

// keepFindable names our own program in a bundle. When containerd restarts, it drops each container whose
// shim program is missing, and the one on its PATH may have been uninstalled by then.
func keepFindable(bundle string) {
	if program, err := os.Executable(); err == nil {
		_ = os.WriteFile(filepath.Join(bundle, control.ShimPathFile), []byte(program), 0o600)
	}
}

// start lets the program run, unless it does already.
func (t *task) start() error {
	t.changing.Lock()
	defer t.changing.Unlock()
	defer t.markStarted()
	if isClosed(t.started) {
		return t.first.require(tasktypes.Status_RUNNING)
	}
	if !t.oneStep {
		if err := t.runtime.folder.PassBarrier(t.runtime.how.PIDFile); err != nil {
			return err
		}
		at := time.Now()
		if err := t.call(func(ctx context.Context, client *runc.Runc) error { return client.Start(ctx, t.runtime.id) }); err != nil {
			return fmt.Errorf("OCI runtime start failed: %w", err)
		}
		if err := t.saveStart(at); err != nil {
			return err
		}
	}
	t.first.setState(tasktypes.Status_RUNNING)
	return nil
}

// change has the runtime work on a container that is in one state, and leaves it in another.
func (t *task) change(from, to tasktypes.Status, verb func(context.Context, *runc.Runc) error) error {
	t.changing.Lock()
	defer t.changing.Unlock()
	if err := t.first.require(from); err != nil {
		return err
	}
	if err := t.call(verb); err != nil {
		return err
	}
	t.first.setState(to)
	return nil
}

func (t *task) call(verb func(context.Context, *runc.Runc) error) error {
	return t.monitor.children.run(func() error { return t.runtime.call(verb) })
}

// kill signals the first process, or all of the container's.
func (t *task) kill(signal unix.Signal, all bool) error {
	// runc would only send the signal, unless it must first thaw the container. Another runtime may do more.
	if !all && t.runtime.isRunc() && t.first.require(tasktypes.Status_PAUSED) != nil {
		return t.first.signal(signal)
	}
	err := t.killThroughRuntime(signal, all)
	if err == nil {
		return nil
	}
	select {
	case <-t.exited:
		return errFinished
	case <-time.After(exitDelay):
		return err
	}
}

func (t *task) killThroughRuntime(signal unix.Signal, all bool) error {
	return t.call(func(ctx context.Context, client *runc.Runc) error {
		return client.Kill(ctx, t.runtime.id, int(signal), &runc.KillOpts{All: all})
	})
}

// delete ends a container whose start containerd has given up, and has the runtime forget it.
func (t *task) delete() error {
	if t.first.require(tasktypes.Status_CREATED) == nil {
		t.markStarted()
		_ = t.kill(unix.SIGKILL, false) // It may have ended by itself.
		<-t.first.ended
	}
	// Not by force, for which runc sleeps 100 ms even if the container has stopped.
	err := t.change(tasktypes.Status_STOPPED, tasktypes.Status_STOPPED, func(ctx context.Context, client *runc.Runc) error {
		return client.Delete(ctx, t.runtime.id, nil)
	})
	if err != nil && (!isClosed(t.first.ended) || t.runtime.hasRecord()) {
		return err
	}
	t.forget()
	return nil
}

func (t *task) forget() {
	for _, e := range t.monitor.execs.all() {
		if e.containerID == t.runtime.id {
			t.monitor.forgetExec(e)
		}
	}
	t.monitor.tasks.remove(t.runtime.id, t)
	t.first.markDeleted()
}
