package nri

import (
	"context"
	"fmt"
	"sync"

	"github.com/containerd/nri/pkg/api"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Creating implements container.Plugins.
func (h *Host) Creating(ctx context.Context, c *container.Container, draft container.Draft) (a translate.Adjustment, release func(), err error) {
	known := &announced{}
	if h.Connected() {
		_ = known.fetch(ctx, draft.Inspect) // It is tried again below. Here it keeps no other event waiting.
	}
	var reply *api.CreateContainerResponse
	var updateOthers batch
	var wait turn
	err = h.tell(ctx, func() (err error) {
		h.announced.Set(c.ID, known)
		if h.Connected() {
			if err := known.fetch(ctx, draft.Inspect); err != nil {
				return fmt.Errorf("describe the container to NRI plugins: %w", err)
			}
			shown := h.describe(c)
			shown.State = api.ContainerState_CONTAINER_UNKNOWN
			before := proto.CloneOf(shown)
			if reply, err = h.plugins.CreateContainer(ctx, &api.CreateContainerRequest{Pod: h.describePodOf(c), Container: shown}); err != nil {
				return refused("CreateContainer", err)
			}
			restoreRemovals(reply.GetAdjust(), before, shown)
		}
		updateOthers, wait = h.queue(reply.GetUpdate()), h.turns.take(c.ID)
		return nil
	})
	if err != nil {
		return a, nil, err
	}
	updateOthers(ctx)
	endTurn, err := wait(ctx)
	if err != nil {
		return a, nil, err
	}
	if a, err = h.translateAdjustment(reply.GetAdjust(), c, draft); err != nil {
		endTurn()
		return a, nil, refused("CreateContainer", err)
	}
	return a, sync.OnceFunc(func() {
		if shown := known.details.Load(); a.Spec != nil || shown != nil && len(shown.CDIDevices) > 0 {
			known.details.Store(nil) // They are out of date.
		}
		endTurn()
	}), nil
}

// remember fetches the details while Docker answers for the container. Without them, plugins hear of the container all the same.
func (h *Host) remember(ctx context.Context, c *container.Container) {
	if h.Connected() {
		_ = h.fetchDetails(ctx, c)
	}
}

// about is notify for an event that needs only a container and its pod.
func (h *Host) about(ctx context.Context, c *container.Container, event func(context.Context, *api.PodSandbox, *api.Container) error) {
	h.remember(ctx, c)
	h.notify(ctx, c.ID, func(ctx context.Context) error {
		if !h.Connected() {
			return nil
		}
		return event(ctx, h.describePodOf(c), h.describe(c))
	})
}

// Created implements container.Plugins.
func (h *Host) Created(ctx context.Context, c *container.Container) {
	h.about(ctx, c, func(ctx context.Context, p *api.PodSandbox, c *api.Container) error {
		return h.plugins.PostCreateContainer(ctx, &api.PostCreateContainerRequest{Pod: p, Container: c})
	})
}

// Starting implements container.Plugins.
func (h *Host) Starting(ctx context.Context, c *container.Container) (container.StartBarrier, error) {
	if !h.Connected() { // One may be joining, or NRI may have failed.
		err := h.tell(ctx, func() error { return nil })
		if err != nil || !h.Connected() {
			return nil, err
		}
	}
	h.remember(ctx, c) // Docker won't answer for it during the start.
	return func(pid int) error {
		return h.tell(ctx, func() error {
			shown := h.describe(c)
			shown.Pid = uint32(pid)
			return refused("StartContainer", h.plugins.StartContainer(ctx, &api.StartContainerRequest{Pod: h.describePodOf(c), Container: shown}))
		})
	}, nil
}

// Started implements container.Plugins.
func (h *Host) Started(ctx context.Context, c *container.Container) {
	h.about(ctx, c, func(ctx context.Context, p *api.PodSandbox, c *api.Container) error {
		return h.plugins.PostStartContainer(ctx, &api.PostStartContainerRequest{Pod: p, Container: c})
	})
}

// Updating implements container.Plugins.
func (h *Host) Updating(ctx context.Context, c *container.Container, asked *runtimeapi.LinuxContainerResources) (limits translate.Limits, release func(), err error) {
	h.remember(ctx, c)
	var wanted *api.LinuxResources
	var updateOthers batch
	var wait turn
	err = h.tell(ctx, func() error {
		reply, err := h.plugins.UpdateContainer(ctx, &api.UpdateContainerRequest{
			Pod: h.describePodOf(c), Container: h.describe(c), LinuxResources: describeResources(asked),
		})
		if err != nil {
			return refused("UpdateContainer", err)
		}
		// The last is that of c itself. It is nil if no plugin has changed the request.
		others, last := reply.GetUpdate()[:len(reply.GetUpdate())-1], reply.GetUpdate()[len(reply.GetUpdate())-1]
		wanted, updateOthers, wait = last.GetLinux().GetResources(), h.queue(others), h.turns.take(c.ID)
		return nil
	})
	if err != nil {
		return limits, nil, err
	}
	updateOthers(ctx)
	if release, err = wait(ctx); err != nil {
		return limits, nil, err
	}
	if limits, err = translateUpdate(asked, wanted); err != nil {
		release()
	}
	return limits, release, refused("UpdateContainer", err)
}

// Updated implements container.Plugins.
func (h *Host) Updated(ctx context.Context, c *container.Container) {
	h.about(ctx, c, func(ctx context.Context, p *api.PodSandbox, c *api.Container) error {
		return h.plugins.PostUpdateContainer(ctx, &api.PostUpdateContainerRequest{Pod: p, Container: c})
	})
}

// Stopped implements container.Plugins.
func (h *Host) Stopped(ctx context.Context, c *container.Container) {
	h.remember(ctx, c)
	updateOthers := h.queue(nil)
	h.notify(ctx, c.ID, func(ctx context.Context) error {
		first := h.markStopped(c.ID)
		if !first || !h.Connected() {
			return nil
		}
		reply, err := h.plugins.StopContainer(ctx, &api.StopContainerRequest{Pod: h.describePodOf(c), Container: h.describe(c)})
		updateOthers = h.queue(reply.GetUpdate())
		return err
	})
	updateOthers(context.WithoutCancel(ctx))
}

// Removing implements container.Plugins.
func (h *Host) Removing(ctx context.Context, c *container.Container) { h.remember(ctx, c) }

// Removed implements container.Plugins.
func (h *Host) Removed(ctx context.Context, c *container.Container) {
	h.Stopped(ctx, c)
	h.notify(ctx, c.ID, func(ctx context.Context) error {
		defer h.announced.Delete(c.ID)
		if h.announced.Get(c.ID) == nil || !h.Connected() {
			return nil
		}
		return h.plugins.RemoveContainer(ctx, &api.RemoveContainerRequest{Pod: h.describePodOf(c), Container: h.describe(c)})
	})
}
