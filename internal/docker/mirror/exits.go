package mirror

import (
	"cmp"
	"errors"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// A container whose process is gone has exited, even if Docker still lists it as running.
// Docker misses an exit that happens while its containerd is away: it says
// "running" for good, and after a stop it makes up the code 0. So we watch each container's process ourselves.

const (
	// exitTimeout is how long Docker may go on denying an exit. It is often a moment behind, and
	// only Docker knows the real exit code.
	exitTimeout = 4 * time.Second
	// stampSlack is how much later than the end of a process its real exit may be stamped.
	stampSlack = time.Second
	exitPoll   = 200 * time.Millisecond
)

// absence is what we know of a run whose process is gone.
type absence struct {
	startedAt int64     // Which run it was.
	seenAt    time.Time // When we first missed the process.
	deniedAt  time.Time // When Docker first said "running" all the same.
}

// exits is safe for concurrent use.
type exits struct {
	engine *docker.Client
	lost   *records.Table[*pb.LostExitRecord]
	absent calls.Map[string, absence] // The containers whose processes are gone, until Docker agrees.
}

// exists sends signal 0, which only asks.
func exists(pid int) bool { return !errors.Is(unix.Kill(pid, 0), unix.ESRCH) }

// processGone reports whether a running container's process has ended, and notes when that was first so.
// It leaves a container with a monitor to that.
func (e *exits) processGone(o *translate.Object) bool {
	if o.Pid <= 0 || o.Monitored || !e.engine.Daemon().SharesPIDs || exists(o.Pid) {
		return false
	}
	e.absent.Change(func(absent map[string]absence) {
		if absent[o.ID].startedAt != o.StartedAt {
			absent[o.ID] = absence{startedAt: o.StartedAt, seenAt: time.Now()}
		}
	})
	return true
}

// correctExit returns what Docker has just said of a container, unless the kernel has shown that to be wrong.
func (e *exits) correctExit(o *translate.Object) *translate.Object {
	gone := e.processGone(o)
	seen := e.absent.Get(o.ID)
	if gone {
		seen.deniedAt = cmp.Or(seen.deniedAt, time.Now())
		e.absent.Set(o.ID, seen)
	} else {
		e.absent.Delete(o.ID)
	}

	madeUp := func(endedAt int64) bool {
		return o.Exited() && o.ExitCode == 0 && o.FinishedAt > endedAt+int64(stampSlack)
	}
	if lost := e.lost.Get(o.ID); lost != nil && lost.GetStartedAt() == o.StartedAt {
		if o.Running() || madeUp(lost.GetFinishedAt()) {
			return o.WithLostExit(lost.GetFinishedAt())
		}
		return o
	}
	endedAt := seen.seenAt.UnixNano()
	if seen.seenAt.IsZero() || seen.startedAt != o.StartedAt || !madeUp(endedAt) && (!gone || time.Since(seen.deniedAt) < exitTimeout) {
		return o
	}
	klog.ErrorS(nil, "Docker missed a container's exit, so it is reported as a failure; was containerd down?", "id", o.ID)
	e.lost.Keep(o.ID, &pb.LostExitRecord{StartedAt: o.StartedAt, FinishedAt: endedAt})
	return o.WithLostExit(endedAt)
}

func (e *exits) forget(id string) {
	e.absent.Delete(id)
	if e.lost.Get(id) != nil {
		_ = e.lost.Remove(id) // The next connection tries again.
	}
}
