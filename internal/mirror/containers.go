package mirror

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/translate"
)

const (
	inspectConcurrency = 8
	inspectTimeout     = 10 * time.Second
	// After slowInspect, an inspect is taken to be stuck and stops counting against the others.
	slowInspect = 500 * time.Millisecond
	// resyncPatience is how long a connection waits for a container; it outlasts the observer's Settle.
	resyncPatience = 3 * time.Second
	resyncWorkers  = 32
)

// pass is one inspect of one id, which any number of callers may wait for.
type pass struct {
	done chan struct{}
	err  error
}

// Refresh returns once the mirror shows an id as it was at some moment after the call, and
// returns that, or nil if it is gone. The refresh goes on even if ctx ends.
func (m *Mirror) Refresh(ctx context.Context, id string) (*translate.Object, error) {
	p := m.mark(id)
	select {
	case <-p.done:
		return m.snapshot.Load().Object(id), p.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// mark returns a pass that has not yet begun. It never blocks.
func (m *Mirror) mark(id string) *pass {
	m.mu.Lock()
	defer m.mu.Unlock()
	p, hasWorker := m.queued[id]
	if p == nil {
		p = &pass{done: make(chan struct{})}
		m.queued[id] = p
	}
	if !hasWorker {
		go m.work(id)
	}
	return p
}

func (m *Mirror) work(id string) {
	for p := m.next(id); p != nil; p = m.next(id) {
		p.err = m.inspect(id)
		m.mu.Lock()
		failedBefore := m.failed[id]
		if delete(m.failed, id); p.err != nil {
			m.failed[id] = true
		}
		m.mu.Unlock()
		if p.err != nil && !failedBefore && !errdefs.IsUnavailable(p.err) {
			klog.ErrorS(p.err, "Keeping a container's last known state", "id", id)
		}
		close(p.done)
	}
}

// next takes an id's queued pass, or retires its worker.
func (m *Mirror) next(id string) *pass {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.queued[id]
	if m.queued[id] = nil; p == nil {
		delete(m.queued, id)
	}
	return p
}

func (m *Mirror) retryFailed() {
	m.mu.Lock()
	ids := slices.Collect(maps.Keys(m.failed))
	m.mu.Unlock()
	for _, id := range ids {
		m.mark(id)
	}
}

func (m *Mirror) inspect(id string) error {
	m.inspectSlots <- struct{}{}
	release := sync.OnceFunc(func() { <-m.inspectSlots })
	slow := time.AfterFunc(slowInspect, release)
	ctx, cancel := context.WithTimeout(context.Background(), inspectTimeout)
	details, err := m.engine.InspectContainer(ctx, id)
	cancel()
	slow.Stop()
	release()
	if err != nil && !errdefs.IsNotFound(err) {
		return err
	}

	before := m.snapshot.Load().Object(id)
	var after *translate.Object
	if err == nil {
		after = translate.FromInspect(details, before)
	}
	if before == after || before != nil && after != nil && *before == *after {
		return nil
	}
	m.observer.Settle(before, after)
	m.publish(func(s *Snapshot) { s.put(id, cmp.Or(after, before), after) })
	m.observer.Changed(before, after)
	return nil
}

// put stores o, or removes id when o is nil, in the list that holds objects such as like.
func (s *Snapshot) put(id string, like, o *translate.Object) {
	if like.Sandbox != nil {
		s.Sandboxes = replaced(s.Sandboxes, id, o)
	} else {
		s.Containers = replaced(s.Containers, id, o)
	}
}

// list returns Docker's containers, and an empty summary for each one that only the mirror has.
func (m *Mirror) list(ctx context.Context) (map[string]*container.Summary, error) {
	summaries, err := m.engine.ListContainers(ctx, translate.TypeLabel)
	if err != nil {
		return nil, err
	}
	snapshot := m.snapshot.Load()
	byID := make(map[string]*container.Summary, len(summaries))
	for _, o := range slices.Concat(snapshot.Sandboxes, snapshot.Containers) {
		byID[o.ID] = &container.Summary{}
	}
	for i, summary := range summaries {
		byID[summary.ID] = &summaries[i]
	}
	return byID, nil
}

// resync inspects everything: no event tells what happened while we weren't listening.
func (m *Mirror) resync(ctx context.Context) error {
	summaries, err := m.list(ctx)
	if err != nil {
		return err
	}
	var workers errgroup.Group
	workers.SetLimit(resyncWorkers)
	for id, summary := range summaries {
		workers.Go(func() error {
			patience, cancel := context.WithTimeout(ctx, resyncPatience)
			defer cancel()
			_, err := m.Refresh(patience, id)
			if err == nil || ctx.Err() != nil || errdefs.IsUnavailable(err) {
				return err
			}
			if standIn := translate.FromSummary(*summary); standIn != nil {
				m.publish(func(s *Snapshot) {
					if s.Object(id) == nil {
						s.put(id, standIn, standIn)
					}
				})
				m.mark(id) // The answer may have been "gone" a moment ago.
			}
			return nil
		})
	}
	return workers.Wait()
}

func (m *Mirror) relistContainersLoop(ctx context.Context) {
	for {
		snapshot := m.snapshot.Load()
		select {
		case <-ctx.Done():
			return
		case <-time.After(relistFloor + relistPerContainer*time.Duration(min(len(snapshot.Sandboxes)+len(snapshot.Containers), 1000))):
		}
		summaries, err := m.list(ctx)
		if err != nil {
			klog.V(2).InfoS("Can't relist containers", "err", err)
		}
		snapshot = m.snapshot.Load()
		for id, summary := range summaries {
			if !agrees(snapshot.Object(id), summary) {
				m.mark(id)
			}
		}
	}
}

// agrees reports whether a list gives no cause to inspect an object again.
func agrees(o *translate.Object, summary *container.Summary) bool {
	if o == nil {
		return false
	}
	switch summary.State {
	case container.StateRunning, container.StatePaused:
		// A restart leaves the list as it was, but not the process. Signal 0 only asks.
		return o.Running() && (o.Pid <= 0 || !errors.Is(unix.Kill(o.Pid, 0), unix.ESRCH))
	case container.StateExited, container.StateDead:
		return o.Exited()
	case container.StateCreated:
		return !o.Running()
	}
	return false
}
