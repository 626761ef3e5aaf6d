package mirror

import (
	"context"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/translate"
)

// How the mirror finds the changes to containers that no event told it of.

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
			if _, err := m.await(ctx, id, m.mark(id, summary)); ctx.Err() != nil || errdefs.IsUnavailable(err) {
				return err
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
				m.mark(id, nil)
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
		return o.Running()
	case container.StateExited, container.StateDead:
		return o.Exited()
	case container.StateCreated:
		return !o.Running()
	}
	return false
}
