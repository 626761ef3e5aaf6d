//go:build linux

package monitor

import (
	"context"
	"encoding/json"
	"os"

	"github.com/containerd/containerd/api/events"
	taskapi "github.com/containerd/containerd/api/runtime/task/v2"
	"github.com/containerd/containerd/api/types/runc/options"
	tasktypes "github.com/containerd/containerd/api/types/task"
	runc "github.com/containerd/go-runc"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/dockshim/dockshim/internal/agent/control"
)

// taskService is containerd's task API, in the version that every containerd speaks. A request without
// an exec id is about the container's first process.
type taskService struct{ m *monitor }

var done = &emptypb.Empty{}

func (m *monitor) findProcess(id, execID string) (*process, error) {
	if execID != "" {
		e, err := m.execs.find(execID)
		if err != nil {
			return nil, err
		}
		return e.process, nil
	}
	t, err := m.tasks.find(id)
	if err != nil {
		return nil, err
	}
	return t.first, nil
}

// withTask is for the calls that have nothing to reply.
func (s taskService) withTask(id string, act func(*task) error) (*emptypb.Empty, error) {
	t, err := s.m.tasks.find(id)
	if err != nil {
		return nil, err
	}
	return done, act(t)
}

func (s taskService) Create(_ context.Context, r *taskapi.CreateTaskRequest) (*taskapi.CreateTaskResponse, error) {
	if len(r.GetRootfs()) > 0 || r.GetCheckpoint() != "" { // Docker mounts each root itself.
		return nil, status.Error(codes.Unimplemented, "a pod's container can be made only by Docker, and from no checkpoint")
	}
	// containerd asks only if it has no such task. So it has lost the one that we still have, as when it was killed.
	if earlier, err := s.m.tasks.find(r.GetID()); err == nil {
		if err := earlier.delete(); err != nil {
			return nil, status.Errorf(codes.AlreadyExists, "container %s: %v", r.GetID(), err)
		}
	}
	t, err := s.m.createTask(r)
	if err != nil {
		return nil, err
	}
	return &taskapi.CreateTaskResponse{Pid: t.first.describe().GetPid()}, nil
}

func (s taskService) Start(_ context.Context, r *taskapi.StartRequest) (*taskapi.StartResponse, error) {
	if r.GetExecID() != "" {
		e, err := s.m.execs.find(r.GetExecID())
		if err != nil {
			return nil, err
		}
		err = s.m.startForDocker(e)
		return &taskapi.StartResponse{Pid: e.describe().GetPid()}, err
	}
	t, err := s.m.tasks.find(r.GetID())
	if err != nil {
		return nil, err
	}
	return &taskapi.StartResponse{Pid: t.first.describe().GetPid()}, t.start()
}

func (s taskService) State(_ context.Context, r *taskapi.StateRequest) (*taskapi.StateResponse, error) {
	p, err := s.m.findProcess(r.GetID(), r.GetExecID())
	if err != nil {
		return nil, err
	}
	return p.describe(), nil
}

func (s taskService) Wait(ctx context.Context, r *taskapi.WaitRequest) (*taskapi.WaitResponse, error) {
	p, err := s.m.findProcess(r.GetID(), r.GetExecID())
	if err != nil {
		return nil, err
	}
	select {
	case <-p.ended:
	case <-p.deleted:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	state := p.describe()
	return &taskapi.WaitResponse{ExitStatus: state.GetExitStatus(), ExitedAt: state.GetExitedAt()}, p.require(tasktypes.Status_STOPPED)
}

func (s taskService) Kill(_ context.Context, r *taskapi.KillRequest) (*emptypb.Empty, error) {
	if r.GetExecID() == "" {
		return s.withTask(r.GetID(), func(t *task) error { return t.kill(unix.Signal(r.GetSignal()), r.GetAll()) })
	}
	p, err := s.m.findProcess(r.GetID(), r.GetExecID())
	if err != nil {
		return nil, err
	}
	return done, p.signal(unix.Signal(r.GetSignal()))
}

func (s taskService) Delete(_ context.Context, r *taskapi.DeleteRequest) (*taskapi.DeleteResponse, error) {
	p, err := s.m.findProcess(r.GetID(), r.GetExecID())
	if err != nil {
		return nil, err
	}
	if e, notExec := s.m.execs.find(r.GetExecID()); notExec != nil {
		_, err = s.withTask(r.GetID(), (*task).delete)
	} else if e.require(tasktypes.Status_RUNNING) == nil {
		err = status.Error(codes.FailedPrecondition, "the process still runs")
	} else {
		s.m.forgetExec(e)
	}
	state := p.describe()
	return &taskapi.DeleteResponse{Pid: state.GetPid(), ExitStatus: state.GetExitStatus(), ExitedAt: state.GetExitedAt()}, err
}

func (s taskService) Exec(_ context.Context, r *taskapi.ExecProcessRequest) (*emptypb.Empty, error) {
	return s.withTask(r.GetID(), func(t *task) (err error) {
		fifos := &control.Stdio{Stdin: r.GetStdin(), Stdout: r.GetStdout(), Stderr: r.GetStderr()}
		if r.GetTerminal() { // Docker names one, and never opens it.
			fifos.Stderr = ""
		}
		e := &exec{process: newProcess(t.runtime, r.GetExecID(), fifos, r.GetTerminal()), runtime: t.runtime}
		if e.spec, err = t.runtime.edits.EditExec(r.GetSpec().GetValue()); err != nil {
			return err
		}
		if err := s.m.execs.add(r.GetExecID(), e); err != nil {
			return err
		}
		return e.holdInput()
	})
}

func (s taskService) CloseIO(_ context.Context, r *taskapi.CloseIORequest) (*emptypb.Empty, error) {
	p, err := s.m.findProcess(r.GetID(), r.GetExecID())
	if err == nil && r.GetStdin() {
		p.releaseInput()
	}
	return done, err
}

func (s taskService) ResizePty(_ context.Context, r *taskapi.ResizePtyRequest) (*emptypb.Empty, error) {
	size := unix.Winsize{Row: uint16(r.GetHeight()), Col: uint16(r.GetWidth())}
	if r.GetExecID() != "" {
		e, err := s.m.execs.find(r.GetExecID())
		if err != nil {
			return nil, err
		}
		return done, e.resize(func() { e.size = size })
	}
	streams, err := s.m.streams.find(r.GetID())
	if err != nil {
		return nil, err
	}
	return done, streams.stdio.resize(size)
}

func (s taskService) Pause(_ context.Context, r *taskapi.PauseRequest) (*emptypb.Empty, error) {
	return s.withTask(r.GetID(), func(t *task) error {
		if t.runtime.inGVisor() {
			return errWholeSandbox
		}
		err := t.change(tasktypes.Status_RUNNING, tasktypes.Status_PAUSED, func(ctx context.Context, client *runc.Runc) error {
			return client.Pause(ctx, r.GetID())
		})
		if err == nil {
			t.runtime.publish("/tasks/paused", &events.TaskPaused{ContainerID: r.GetID()})
		}
		return err
	})
}

func (s taskService) Resume(_ context.Context, r *taskapi.ResumeRequest) (*emptypb.Empty, error) {
	return s.withTask(r.GetID(), func(t *task) error {
		err := t.change(tasktypes.Status_PAUSED, tasktypes.Status_RUNNING, func(ctx context.Context, client *runc.Runc) error {
			return client.Resume(ctx, r.GetID())
		})
		if err == nil {
			t.runtime.publish("/tasks/resumed", &events.TaskResumed{ContainerID: r.GetID()})
		}
		return err
	})
}

// Update reads the edits again, since dockshim changes them first.
func (s taskService) Update(_ context.Context, r *taskapi.UpdateTaskRequest) (*emptypb.Empty, error) {
	return s.withTask(r.GetID(), func(t *task) error {
		if t.runtime.inGVisor() {
			return nil // Only the pod's cgroup limits its sandbox, and the kubelet resizes that.
		}
		edits, err := t.runtime.folder.Load()
		if err != nil {
			return err
		}
		edited, err := edits.EditUpdate(r.GetResources().GetValue())
		if err != nil {
			return err
		}
		var resources specs.LinuxResources
		if err := json.Unmarshal(edited, &resources); err != nil {
			return err
		}
		t.changing.Lock()
		defer t.changing.Unlock()
		return t.call(func(ctx context.Context, client *runc.Runc) error { return client.Update(ctx, r.GetID(), &resources) })
	})
}

func (s taskService) Checkpoint(_ context.Context, r *taskapi.CheckpointTaskRequest) (*emptypb.Empty, error) {
	var asked options.CheckpointOptions
	if err := proto.Unmarshal(r.GetOptions().GetValue(), &asked); err != nil {
		return nil, err
	}
	how := &runc.CheckpointOpts{
		ImagePath: r.GetPath(), WorkDir: asked.GetWorkPath(), AllowOpenTCP: asked.GetOpenTcp(), AllowExternalUnixSockets: asked.GetExternalUnixSockets(),
		AllowTerminal: asked.GetTerminal(), FileLocks: asked.GetFileLocks(), EmptyNamespaces: asked.GetEmptyNamespaces(),
	}
	var then []runc.CheckpointAction
	if !asked.GetExit() {
		then = append(then, runc.LeaveRunning)
	}
	return s.withTask(r.GetID(), func(t *task) error {
		if t.runtime.inGVisor() {
			return errWholeSandbox
		}
		return t.call(func(ctx context.Context, client *runc.Runc) error {
			return client.Checkpoint(ctx, r.GetID(), how, then...)
		})
	})
}

// Pids always lists one. A containerd that starts deletes each task that has none, and Docker would never learn its exit code.
func (s taskService) Pids(_ context.Context, r *taskapi.PidsRequest) (*taskapi.PidsResponse, error) {
	t, err := s.m.tasks.find(r.GetID())
	if err != nil {
		return nil, err
	}
	reply := &taskapi.PidsResponse{}
	for _, pid := range t.cgroup.pids() {
		reply.Processes = append(reply.Processes, &tasktypes.ProcessInfo{Pid: uint32(pid)})
	}
	if len(reply.Processes) == 0 {
		reply.Processes = []*tasktypes.ProcessInfo{{Pid: t.first.describe().GetPid()}}
	}
	return reply, nil
}

func (s taskService) Stats(_ context.Context, r *taskapi.StatsRequest) (*taskapi.StatsResponse, error) {
	t, err := s.m.tasks.find(r.GetID())
	if err != nil {
		return nil, err
	}
	stats, err := t.cgroup.stats()
	if err != nil {
		return nil, err
	}
	payload, err := typed(stats)
	return &taskapi.StatsResponse{Stats: payload}, err
}

func (s taskService) Connect(_ context.Context, r *taskapi.ConnectRequest) (*taskapi.ConnectResponse, error) {
	reply := &taskapi.ConnectResponse{ShimPid: uint32(os.Getpid())}
	if t, err := s.m.tasks.find(r.GetID()); err == nil {
		reply.TaskPid = t.first.describe().GetPid()
	}
	return reply, nil
}

// Shutdown follows each task's deletion, and changes nothing. The monitor ends with its pod, and not with a container.
func (taskService) Shutdown(context.Context, *taskapi.ShutdownRequest) (*emptypb.Empty, error) {
	return done, nil
}
