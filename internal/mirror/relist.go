package mirror

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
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
		// A restart leaves the list as it was, but not the process.
		return o.Running() && (o.Pid <= 0 || exists(o.Pid))
	case container.StateExited, container.StateDead:
		return o.Exited()
	case container.StateCreated:
		return !o.Running()
	}
	return false
}

// markEnded marks each container whose process has gone since the last look, and returns those that
// have one now. An exit is the event that matters most, and the kernel tells of it for next to nothing.
func (m *Mirror) markEnded(hadProcess map[*translate.Object]bool) map[*translate.Object]bool {
	snapshot, hasProcess := m.snapshot.Load(), make(map[*translate.Object]bool, len(hadProcess))
	for _, o := range slices.Concat(snapshot.Sandboxes, snapshot.Containers) {
		if o.Pid > 0 && exists(o.Pid) {
			hasProcess[o] = true
		} else if hadProcess[o] { // One never seen may be in another PID namespace.
			m.mark(o.ID, nil)
		}
	}
	return hasProcess
}

// exists sends signal 0, which only asks.
func exists(pid int) bool { return !errors.Is(unix.Kill(pid, 0), unix.ESRCH) }
