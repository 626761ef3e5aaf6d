package cadvisor

import (
	"context"
	"time"

	"github.com/dockshim/dockshim/internal/calls"
)

// Phase is how far an entry's process has come.
type Phase int

// The phases, in order.
const (
	Created Phase = iota
	Running
	Ended
)

// Entry is what cAdvisor is told of a sandbox or a container. Its cgroup must have the ID in its name.
type Entry struct {
	ID      string
	Sandbox bool
	Image   string
	Labels  map[string]string // As the kubelet sent them. They are not changed.
	Phase   Phase
	PID     int
}

// entries are the sandboxes and containers that should have a record.
type entries struct{ byID calls.Map[string, slot] }

type slot struct {
	Entry
	starting bool
	// Each of these is done once: when a start need not wait for the record, and when there is no pid left to wait for.
	recorded, started latch
}

// latch is a signal that stays on.
type latch struct {
	done <-chan struct{}
	set  func()
}

func newLatch() latch {
	ctx, cancel := context.WithCancel(context.Background())
	return latch{ctx.Done(), cancel}
}

// wait reports whether the latch was set in time.
func (l latch) wait(ctx context.Context, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return calls.Await(ctx, l.done)
}

// put reports whether the entry is new, or has just ended. One that had ended before we knew it has no cgroup, and is left out.
func (s *entries) put(e Entry) (added, ended bool) {
	s.byID.Change(func(slots map[string]slot) {
		known, found := slots[e.ID]
		if !found && e.Phase == Ended {
			return
		} else if !found {
			known = slot{recorded: newLatch(), started: newLatch()}
		}
		added, ended = !found, e.Phase == Ended && known.Phase != Ended
		known.Entry = e
		slots[e.ID] = known
		if e.Phase != Created || e.PID > 0 {
			known.started.set()
		}
	})
	return added, ended
}

// remove drops an entry that has reached the phase, and reports whether it did.
func (s *entries) remove(id string, reached Phase) (removed bool) {
	s.byID.Change(func(slots map[string]slot) {
		if known, found := slots[id]; found && known.Phase >= reached {
			known.recorded.set()
			known.started.set()
			delete(slots, id)
			removed = true
		}
	})
	return removed
}

func (s *entries) get(id string) (slot, bool) { return s.byID.Lookup(id) }

func (s *entries) setStarting(id string, starting bool) {
	s.byID.Change(func(slots map[string]slot) {
		if known, found := slots[id]; found {
			known.starting = starting
			slots[id] = known
		}
	})
}

// in lists the ids in one phase.
func (s *entries) in(phase Phase) (ids []string) {
	for _, known := range s.byID.Values() {
		if known.Phase == phase {
			ids = append(ids, known.ID)
		}
	}
	return ids
}
