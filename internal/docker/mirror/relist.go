package mirror

import (
	"context"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// How the mirror finds the changes to containers that no event told it of.

const (
	resyncWorkers = 32
	// A list costs Docker more as it grows, so relists are spaced to keep their share of a core even.
	relistFloor, relistPerContainer = 10 * time.Second, 400 * time.Millisecond
	// confirmPause spreads out the inspects of what came from the cache.
	confirmPause = 10 * time.Millisecond
)

// list returns Docker's containers, and an empty summary for each one that only the mirror or a record has.
func (m *Mirror) list(ctx context.Context) (map[string]*container.Summary, error) {
	summaries, err := m.engine.ListContainers(ctx, translate.TypeLabel)
	if err != nil {
		return nil, err
	}
	byID := make(map[string]*container.Summary, len(summaries))
	for _, o := range m.LastKnown() {
		byID[o.ID] = &container.Summary{}
	}
	for _, id := range m.records.table.IDs() {
		byID[id] = &container.Summary{}
	}
	for i, summary := range summaries {
		byID[summary.ID] = &summaries[i]
	}
	return byID, nil
}

// resync inspects everything, as no event tells what happened while we weren't listening. The first time,
// it leaves out what the cache could restore, and returns that.
func (m *Mirror) resync(ctx context.Context) (restored Snapshot, err error) {
	var cached map[string]translate.State
	var loading sync.WaitGroup
	first := !calls.IsClosed(m.restored)
	if first {
		loading.Go(func() { cached = m.loadCache() })
	}
	summaries, err := m.list(ctx)
	loading.Wait()
	if err != nil {
		return nil, err
	} else if first {
		restored = m.restore(summaries, cached)
	}
	var workers errgroup.Group
	workers.SetLimit(resyncWorkers)
	for id, summary := range summaries {
		if restored.Get(id) != nil {
			continue
		}
		workers.Go(func() error {
			if err := m.queue.mark(id, summary).wait(ctx); ctx.Err() != nil || errdefs.IsUnavailable(err) {
				return err
			}
			return nil
		})
	}
	return restored, workers.Wait()
}

// confirm inspects what came from the cache: a list doesn't show that someone ran a container again.
func (m *Mirror) confirm(ctx context.Context, restored Snapshot) {
	for _, o := range restored {
		if !calls.Sleep(ctx, confirmPause) {
			return
		}
		m.queue.mark(o.ID, nil)
	}
}

func (m *Mirror) relistLoop(ctx context.Context) {
	for calls.Sleep(ctx, relistFloor+relistPerContainer*time.Duration(min(len(m.LastKnown()), 1000))) {
		summaries, err := m.list(ctx)
		if err != nil {
			klog.V(2).InfoS("Cannot relist containers", "err", err)
		}
		snapshot := m.LastKnown()
		for id, summary := range summaries {
			if o := snapshot.Get(id); o == nil || !agrees(o.State, summary) {
				m.queue.mark(id, nil)
			}
		}
		m.saveCache()
	}
}

// agrees reports whether a list gives no cause to inspect a container again.
func agrees(known translate.State, summary *container.Summary) bool {
	if known.Lost {
		return summary.ID == ""
	}
	switch summary.State {
	case container.StateRunning, container.StatePaused:
		return known.Running()
	case container.StateExited, container.StateDead:
		return known.Exited()
	case container.StateCreated:
		return !known.Running()
	}
	return false
}
