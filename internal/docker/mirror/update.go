package mirror

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

const (
	inspectConcurrency = 8
	inspectTimeout     = 10 * time.Second
	// After slowInspect, an inspect is taken to be stuck and stops counting against the others.
	slowInspect = 500 * time.Millisecond
	// resyncTimeout is how long a connection, and with it every caller, waits for one container.
	resyncTimeout = 2 * time.Second
)

// Refresh returns once the mirror shows an id as it was at some moment after the call, and
// returns that, or nil if it is gone. The refresh goes on even if ctx ends.
func (m *Mirror) Refresh(ctx context.Context, id string) (*translate.Object, error) {
	// A busy Docker can be slower than one inspect waits. That must not fail a write that has succeeded.
	for deadline := time.Now().Add(m.engine.Timeout()); ; {
		err := m.queue.mark(id, nil).wait(ctx)
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil || time.Now().After(deadline) {
			return m.LastKnown().Get(id), err
		}
	}
}

// update brings one id up to date. Only the queue calls it.
func (m *Mirror) update(id string, listed *container.Summary) error {
	<-m.restored
	timeout := inspectTimeout
	if listed != nil {
		timeout = resyncTimeout
	}
	earlier, monitored := m.statuses.Load(id)
	details, err := m.inspect(id, timeout)
	// An inspect waits for a start. So if Docker doesn't run what ran before we asked, it has given up on that start.
	if monitored && !earlier.Ended() && (errdefs.IsNotFound(err) || err == nil && details.State != nil && !details.State.Running) {
		killStray(id, earlier, "Docker does not know that it runs, and could delete its files")
	}

	defer m.showing.Hold(id)()
	before := m.LastKnown().Get(id)
	after := before
	switch {
	case err == nil:
		after = translate.FromInspect(details, before, m.unmarked)
		if after != nil {
			after = m.correct(after)
		}
	case errdefs.IsNotFound(err):
		after, err = m.afterLoss(id, before, timeout)
	case before == nil && listed != nil && !errdefs.IsUnavailable(err):
		after = m.standIn(id, listed)
	}
	if after == nil && err == nil {
		m.records.forget(id)
		m.exits.forget(id)
		m.ooms.Delete(id)
		m.stops.signalled.Delete(id)
		_ = m.statuses.Remove(id) // Upkeep tries again.
	}
	m.show(id, before, after)
	return err
}

// show needs the id's lock.
func (m *Mirror) show(id string, before, after *translate.Object) {
	// The record comes first, so that no exit is reported and then forgotten.
	if after != nil && !after.NeverStarted() {
		m.records.save(after)
	}
	if before != after && (before == nil || after == nil || *before != *after) {
		m.changed(before, after)
		m.publish(id, after)
	}
}

func (m *Mirror) publish(id string, o *translate.Object) {
	m.publishing.Lock()
	defer m.publishing.Unlock()
	m.snapshot.Store(new(m.LastKnown().With(id, o)))
	close(*m.published.Swap(new(make(chan struct{}))))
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
