package nri

import (
	"context"
	"fmt"
	"sync"

	"github.com/containerd/nri/pkg/api"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
)

// turns order the changes to each container. A plugin that shares out CPUs may resize one container in two answers in a
// row, and the second must win. Yet a change can't be made while plugins wait, as Docker may be slow over it.
type turns struct {
	last calls.Map[string, chan struct{}] // By id. Each is closed when its turn is over.
}

// A turn must be waited for, once. That returns after all earlier turns for the same container, and
// later ones wait for release, which may be called again.
type turn func(ctx context.Context) (release func(), err error)

func (t *turns) take(id string) turn {
	var previous chan struct{}
	over := make(chan struct{})
	t.last.Change(func(last map[string]chan struct{}) { previous, last[id] = last[id], over })
	end := sync.OnceFunc(func() {
		close(over)
		t.last.Change(func(last map[string]chan struct{}) {
			if last[id] == over {
				delete(last, id)
			}
		})
	})
	return func(ctx context.Context) (func(), error) {
		if previous == nil || calls.Await(ctx, previous) {
			return end, nil
		}
		go func() {
			<-previous
			end()
		}()
		return nil, fmt.Errorf("wait for an earlier update of container %s: %w", id, context.Cause(ctx))
	}
}

// A batch must be run, once. It returns the updates that failed and were not allowed to.
type batch func(context.Context) (failed []*api.ContainerUpdate)

// queue takes a turn for each of the updates that plugins have asked for.
func (h *Host) queue(updates []*api.ContainerUpdate) batch {
	turns := map[*api.ContainerUpdate]turn{}
	for _, u := range updates {
		turns[u] = h.turns.take(u.GetContainerId())
	}
	return func(ctx context.Context) (failed []*api.ContainerUpdate) {
		// A plugin takes an update for made, so it is made even if the call that led to it is given up.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), backgroundTimeout)
		defer cancel()
		var mu sync.Mutex
		_ = calls.ForEach(updates, func(u *api.ContainerUpdate) error {
			if err := h.update(ctx, u, turns[u]); err != nil && !u.GetIgnoreFailure() {
				klog.ErrorS(err, "Cannot update a container as an NRI plugin asked", "id", u.GetContainerId())
				mu.Lock()
				defer mu.Unlock()
				failed = append(failed, u)
			}
			return nil
		})
		return failed
	}
}

// update passes over a container that has ended or is gone, as the plugin may not have heard yet.
func (h *Host) update(ctx context.Context, u *api.ContainerUpdate, wait turn) error {
	release, err := wait(ctx)
	if err != nil {
		return err
	}
	defer release()
	if c := h.containers.All().Get(u.GetContainerId()); c == nil || c.Exited() {
		return nil
	}
	limits, err := translateUpdate(nil, u.GetLinux().GetResources())
	if err != nil {
		return err
	}
	return calls.IgnoreNotFound(h.containers.SetLimits(ctx, u.GetContainerId(), limits))
}

// updateUnasked serves a plugin that wants updates outside any event.
func (h *Host) updateUnasked(ctx context.Context, updates []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) {
	// As an event of its own, it comes after the one that the plugin may just have answered.
	var queued batch
	if err := h.tell(ctx, func() error { queued = h.queue(updates); return nil }); err != nil {
		return updates, err
	}
	if failed := queued(ctx); len(failed) > 0 {
		return failed, fmt.Errorf("%d of %d updates failed, the first for container %s; dockshim's log has the causes", len(failed), len(updates), failed[0].GetContainerId())
	}
	return nil, nil
}
