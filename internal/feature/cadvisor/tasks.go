package cadvisor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v2"
	"github.com/containerd/containerd/api/types/task"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/dockshim/dockshim/internal/calls"
)

const (
	// pidTimeout is less than the two seconds that containerd allows a shim for State.
	pidTimeout = 1500 * time.Millisecond
	// cleanupTime is enough for containerd to finish with a deleted task.
	cleanupTime = 2 * time.Second
)

// taskServer is the shim of all our tasks. It controls no process: a kill or an exec is Unimplemented.
// containerd drops a task when its connection closes.
type taskServer struct {
	entries     *entries
	sweepWanted chan<- struct{}
	// served is true for the id of a task that is connected to this process, and false once that task is deleted.
	served calls.Map[string, bool]
}

func (s *taskServer) serves(id string) bool { return s.served.Get(id) }

// methods are those that containerd needs of a shim, by their names in ttrpc.
func (s *taskServer) methods() map[string]method {
	const service = "containerd.task.v2.Task/"
	return map[string]method{
		service + "Create": decoding(s.create), service + "State": decoding(s.state), service + "Delete": decoding(s.delete),
		service + "Connect": decoding(acknowledge), service + "Shutdown": decoding(acknowledge),
	}
}

func acknowledge(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, nil
}

func (s *taskServer) create(_ context.Context, r *taskapi.CreateTaskRequest) (*taskapi.CreateTaskResponse, error) {
	// With our address on file, a containerd that restarts would call us for each task before it serves
	// Docker, and wait 5 s each time if we were frozen. Without it, it drops the tasks, and we make them again.
	if err := os.Remove(filepath.Join(r.GetBundle(), "bootstrap.json")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	s.served.Set(r.GetID(), true)
	return &taskapi.CreateTaskResponse{}, nil
}

// delete is called for each task that is deleted, by us or by anyone.
func (s *taskServer) delete(_ context.Context, r *taskapi.DeleteRequest) (*taskapi.DeleteResponse, error) {
	// containerd can still ask for its state for a moment, which must not pass for a sign of life.
	s.served.Set(r.GetID(), false)
	if _, wanted := s.entries.get(r.GetID()); wanted {
		calls.Signal(s.sweepWanted)
		// containerd cleans up after a task a moment later, and by id. That may take the new task too.
		time.AfterFunc(cleanupTime, func() { calls.Signal(s.sweepWanted) })
	} else {
		s.served.Delete(r.GetID())
	}
	return &taskapi.DeleteResponse{}, nil
}

// state gives cAdvisor the pid, which it asks for as soon as a cgroup appears, and only once. On UNKNOWN it
// sleeps and asks again, and no scrape is served meanwhile. So during a start, the answer waits for the pid.
func (s *taskServer) state(ctx context.Context, r *taskapi.StateRequest) (*taskapi.StateResponse, error) {
	e, known := s.entries.get(r.GetID())
	s.served.Change(func(served map[string]bool) {
		if _, seen := served[r.GetID()]; known && !seen {
			served[r.GetID()] = true // An earlier daemon may have made the task, and handed it over.
		}
	})
	if e.starting && e.started.wait(ctx, pidTimeout) {
		e, known = s.entries.get(r.GetID())
	}
	reply := &taskapi.StateResponse{ID: r.GetID(), Status: task.Status_UNKNOWN}
	switch {
	case !known || e.Phase == Ended:
		reply.Status = task.Status_STOPPED
	case e.PID > 0:
		reply.Status, reply.Pid = task.Status_RUNNING, uint32(e.PID)
	}
	return reply, nil
}
