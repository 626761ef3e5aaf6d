package mirror

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
)

// hintDelay lets the Refresh of one of our own writes overtake that write's event, which arrives
// just before its reply. One inspect then serves both.
const hintDelay = 10 * time.Millisecond

// queue runs one update at a time for each id, so that an old answer never overwrites a newer one.
type queue struct {
	update func(id string, listed *container.Summary) error

	mu sync.Mutex
	// queued has a key for each id with a worker, and the pass that it will run next, if any.
	queued map[string]*pass
	// hinted holds the ids that an event will mark in a moment.
	hinted map[string]*time.Timer

	// failed holds the ids whose last update failed.
	failed calls.Map[string, bool]
}

// pass is one update of one id, which any number of callers may wait for.
type pass struct {
	done chan struct{}
	err  error
	// listed is set by a resync. It stands in for a failed inspect of an id that the mirror lacks.
	listed *container.Summary
}

func (p *pass) wait(ctx context.Context) error {
	if !calls.Await(ctx, p.done) {
		return context.Cause(ctx)
	}
	return p.err
}

// markSoon marks an id after hintDelay, unless something else does first. It never blocks.
func (q *queue) markSoon(id string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.hinted[id] == nil {
		q.hinted[id] = time.AfterFunc(hintDelay, func() { q.mark(id, nil) })
	}
}

// mark returns a pass that has not yet begun. It never blocks.
func (q *queue) mark(id string, listed *container.Summary) *pass {
	q.mu.Lock()
	defer q.mu.Unlock()
	if timer := q.hinted[id]; timer != nil {
		timer.Stop()
		delete(q.hinted, id)
	}
	p, hasWorker := q.queued[id]
	if p == nil {
		p = &pass{done: make(chan struct{})}
		q.queued[id] = p
	}
	p.listed = cmp.Or(listed, p.listed)
	if !hasWorker {
		go q.work(id)
	}
	return p
}

func (q *queue) work(id string) {
	for p := q.next(id); p != nil; p = q.next(id) {
		p.err = q.update(id, p.listed)
		if p.err != nil && !q.failed.Get(id) && !errdefs.IsUnavailable(p.err) {
			klog.ErrorS(p.err, "Keeping a container's last known state", "id", id)
		}
		if p.err != nil {
			q.failed.Set(id, true)
		} else {
			q.failed.Delete(id)
		}
		close(p.done)
	}
}

// next takes an id's queued pass, or retires its worker.
func (q *queue) next(id string) *pass {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := q.queued[id]
	q.queued[id] = nil
	if p == nil {
		delete(q.queued, id)
	}
	return p
}

func (q *queue) retryFailed() {
	for id := range q.failed.Clone() {
		q.mark(id, nil)
	}
}
