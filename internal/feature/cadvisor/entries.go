package cadvisor

import (
	"context"
	"sync"
	"time"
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
type entries struct {
	mu   sync.Mutex
	byID map[string]*slot
}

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
	select {
	case <-l.done:
		return true
	case <-ctx.Done():
	case <-time.After(limit):
	}
	return false
}

// put reports whether the entry is new, or has just ended. One that had ended before we knew it has no cgroup, and is left out.
func (s *entries) put(e Entry) (added, ended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.byID[e.ID]
	added = known == nil
	if added && e.Phase == Ended {
		return false, false
	} else if added {
		known = &slot{recorded: newLatch(), started: newLatch()}
		s.byID[e.ID] = known
	}
	ended = e.Phase == Ended && known.Phase != Ended
	known.Entry = e
	if e.Phase != Created || e.PID > 0 {
		known.started.set()
	}
	return added, ended
}

// remove drops an entry that has reached the phase, and reports whether it did.
func (s *entries) remove(id string, reached Phase) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.byID[id]
	if known == nil || known.Phase < reached {
		return false
	}
	known.recorded.set()
	known.started.set()
	delete(s.byID, id)
	return true
}

func (s *entries) get(id string) (slot, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.byID[id]; known != nil {
		return *known, true
	}
	return slot{}, false
}

func (s *entries) setStarting(id string, starting bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.byID[id]; known != nil {
		known.starting = starting
	}
}

// in lists the ids in one phase.
func (s *entries) in(phase Phase) (ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, known := range s.byID {
		if known.Phase == phase {
			ids = append(ids, id)
		}
	}
	return ids
}
