package mirror

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// The kernel outranks Docker. Docker misses an exit that happens while its containerd is away: it says
// "running" for good, and after a stop it makes up the code 0. So we watch each container's process ourselves.

const (
	// exitPatience is how long Docker may go on denying an exit. It is often a moment behind, and
	// only Docker knows the real exit code.
	exitPatience = 4 * time.Second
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

// markEnded inspects each container that has lost its process. Asking the kernel costs next to nothing.
func (m *Mirror) markEnded() {
	snapshot := m.snapshot.Load()
	for _, o := range slices.Concat(snapshot.Sandboxes, snapshot.Containers) {
		if m.processGone(o) {
			m.mark(o.ID, nil)
		}
	}
}

// processGone reports whether a running container's process has ended, and notes when that was first so.
func (m *Mirror) processGone(o *translate.Object) bool {
	// Signal 0 only asks.
	if o.Pid <= 0 || !m.engine.Daemon().SharesPIDs || !errors.Is(unix.Kill(o.Pid, 0), unix.ESRCH) {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.absent[o.ID].startedAt != o.StartedAt {
		m.absent[o.ID] = absence{startedAt: o.StartedAt, seenAt: time.Now()}
	}
	return true
}

// judge returns what Docker has just said of a container, unless the kernel has shown that to be wrong.
func (m *Mirror) judge(o *translate.Object) *translate.Object {
	gone := m.processGone(o)
	m.mu.Lock()
	seen := m.absent[o.ID]
	if delete(m.absent, o.ID); gone {
		if seen.deniedAt.IsZero() {
			seen.deniedAt = time.Now()
		}
		m.absent[o.ID] = seen
	}
	m.mu.Unlock()

	madeUp := func(endedAt int64) bool {
		return o.Exited() && o.ExitCode == 0 && o.FinishedAt > endedAt+int64(stampSlack)
	}
	if lost := m.lostExits.Get(o.ID); lost != nil && lost.GetStartedAt() == o.StartedAt {
		if o.Running() || madeUp(lost.GetFinishedAt()) {
			return o.WithLostExit(lost.GetFinishedAt())
		}
		return o
	}
	endedAt := seen.seenAt.UnixNano()
	if seen.seenAt.IsZero() || seen.startedAt != o.StartedAt || !madeUp(endedAt) && (!gone || time.Since(seen.deniedAt) < exitPatience) {
		return o
	}
	klog.ErrorS(nil, "Docker missed a container's exit, so it is reported as a failure; was containerd down?", "id", o.ID)
	m.lostExits.Keep(o.ID, &pb.LostExitRecord{StartedAt: o.StartedAt, FinishedAt: endedAt})
	return o.WithLostExit(endedAt)
}

func (m *Mirror) forgetExit(id string) {
	m.mu.Lock()
	delete(m.absent, id)
	m.mu.Unlock()
	if m.lostExits.Get(id) != nil {
		_ = m.lostExits.Remove(id) // The next connection tries again.
	}
}

// Stop ends a container, and returns once the mirror shows that.
func (m *Mirror) Stop(ctx context.Context, o *translate.Object, grace time.Duration) error {
	if o.Exited() {
		return nil
	}
	// Told to stop what has ended already, Docker might make up the exit code.
	for m.processGone(o) {
		now, err := m.Refresh(ctx, o.ID)
		if err != nil || now == nil || now.Exited() {
			return err
		}
		o = now
		time.Sleep(exitPoll)
	}
	stopped := make(chan error, 1)
	go func() { stopped <- m.engine.StopContainer(ctx, o.ID, grace) }()
	for {
		select {
		case <-time.After(exitPoll):
			m.processGone(o) // The closer we time its end, the surer we can tell a real exit from one made up.
		case err := <-stopped:
			if err == nil {
				_, err = m.Refresh(ctx, o.ID)
			}
			return err
		}
	}
}
