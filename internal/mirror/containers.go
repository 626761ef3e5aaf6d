package mirror

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/translate"
)

const (
	inspectConcurrency = 8
	inspectTimeout     = 10 * time.Second
	// After slowInspect, an inspect is taken to be stuck and stops counting against the others.
	slowInspect = 500 * time.Millisecond
	// resyncPatience is how long a connection, and with it every caller, waits for one container.
	resyncPatience = 2 * time.Second
	resyncWorkers  = 32
	// hintDelay lets the Refresh of one of our own writes overtake that write's event, which
	// arrives just before its reply. One inspect then serves both.
	hintDelay = 10 * time.Millisecond
)

// pass is one inspect of one id, which any number of callers may wait for.
type pass struct {
	done chan struct{}
	err  error
	// listed is set by a resync. It stands in for a failed inspect of an id that the mirror lacks.
	listed *container.Summary
}

// Refresh returns once the mirror shows an id as it was at some moment after the call, and
// returns that, or nil if it is gone. The refresh goes on even if ctx ends.
func (m *Mirror) Refresh(ctx context.Context, id string) (*translate.Object, error) {
	return m.await(ctx, id, m.mark(id, nil))
}

func (m *Mirror) await(ctx context.Context, id string, p *pass) (*translate.Object, error) {
	select {
	case <-p.done:
		return m.snapshot.Load().Object(id), p.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// markSoon marks an id after hintDelay, unless something else does first. It never blocks.
func (m *Mirror) markSoon(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hinted[id] == nil {
		m.hinted[id] = time.AfterFunc(hintDelay, func() { m.mark(id, nil) })
	}
}

// mark returns a pass that has not yet begun. It never blocks.
func (m *Mirror) mark(id string, listed *container.Summary) *pass {
	m.mu.Lock()
	defer m.mu.Unlock()
	if timer := m.hinted[id]; timer != nil {
		timer.Stop()
		delete(m.hinted, id)
	}
	p, hasWorker := m.queued[id]
	if p == nil {
		p = &pass{done: make(chan struct{})}
		m.queued[id] = p
	}
	p.listed = cmp.Or(listed, p.listed)
	if !hasWorker {
		go m.work(id)
	}
	return p
}

func (m *Mirror) work(id string) {
	for p := m.next(id); p != nil; p = m.next(id) {
		p.err = m.update(id, p.listed)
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
		m.mark(id, nil)
	}
}

// update brings one id up to date. Only its worker calls it.
func (m *Mirror) update(id string, listed *container.Summary) error {
	timeout := inspectTimeout
	if listed != nil {
		timeout = resyncPatience
	}
	details, err := m.inspect(id, timeout)
	before := m.snapshot.Load().Object(id)
	after := before
	switch {
	case err == nil:
		if after = translate.FromInspect(details, before); after != nil {
			after = m.judge(after)
		}
	case errdefs.IsNotFound(err):
		m.forgetExit(id)
		after, err = nil, nil
	case before == nil && listed != nil && !errdefs.IsUnavailable(err):
		after = translate.FromSummary(*listed)
	}
	if before != after && (before == nil || after == nil || *before != *after) {
		m.observer.Settle(before, after)
		m.publish(func(s *Snapshot) { s.put(id, cmp.Or(after, before), after) })
		m.observer.Changed(before, after)
	}
	return err
}

func (m *Mirror) inspect(id string, timeout time.Duration) (container.InspectResponse, error) {
	m.inspectSlots <- struct{}{}
	release := sync.OnceFunc(func() { <-m.inspectSlots })
	defer release()
	defer time.AfterFunc(slowInspect, release).Stop()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return m.engine.InspectContainer(ctx, id)
}

// put stores o, or removes id when o is nil, in the list that holds objects such as like.
func (s *Snapshot) put(id string, like, o *translate.Object) {
	if like.Sandbox != nil {
		s.Sandboxes = replaced(s.Sandboxes, id, o)
	} else {
		s.Containers = replaced(s.Containers, id, o)
	}
}
