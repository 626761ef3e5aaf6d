package nri

import (
	"context"
	"fmt"

	"github.com/containerd/nri/pkg/api"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Creating implements container.Plugins.
func (h *Host) Creating(ctx context.Context, c *translate.Object, edits *oci.Edits, launch *translate.ProcessDetails, adjust func(translate.Adjustment) error) error {
	known := &announced{}
	if launch != nil {
		known.details.Store(&details{process: launch})
	} else if h.Connected() {
		_ = h.fetchInto(ctx, c, edits, known) // It is tried again below. Here it keeps no other event waiting.
	}
	var reply *api.CreateContainerResponse
	var updateOthers batch
	var own turn
	err := h.tell(ctx, func() (err error) {
		h.announced.Store(c.ID, known)
		if h.Connected() {
			if err := h.fetchInto(ctx, c, edits, known); err != nil {
				return fmt.Errorf("describe the container to NRI plugins: %w", err)
			}
			container := h.describe(c)
			container.State = api.ContainerState_CONTAINER_UNKNOWN
			before := proto.CloneOf(container)
			if reply, err = h.plugins.CreateContainer(ctx, &api.CreateContainerRequest{Pod: h.describePodOf(c), Container: container}); err != nil {
				return refused("CreateContainer", err)
			}
			restoreRemovals(reply.GetAdjust(), before, container)
		}
		updateOthers, own = h.queue(reply.GetUpdate()), h.turns.take(c.ID)
		return nil
	})
	if err != nil {
		return err
	}
	updateOthers(ctx)
	return own(ctx, func() error {
		a, err := h.translateAdjustment(reply.GetAdjust(), c)
		if err != nil {
			return refused("CreateContainer", err)
		} else if shown := known.details.Load(); a.Spec != nil {
			a.Shown = shown.process
		}
		err = adjust(a)
		if a.Spec != nil || launch != nil || edits != nil && len(edits.CDIDevices) > 0 {
			known.details.Store(nil)
		}
		return err
	})
}

// Prepare implements container.Plugins. Without the details, plugins hear of the container all the same.
func (h *Host) Prepare(ctx context.Context, c *translate.Object) {
	if h.Connected() {
		_ = h.fetchDetails(ctx, c)
	}
}

// about is notify for an event that needs only a container and its pod.
func (h *Host) about(ctx context.Context, c *translate.Object, event func(context.Context, *api.PodSandbox, *api.Container) error) {
	h.Prepare(ctx, c)
	h.notify(ctx, c.ID, func(ctx context.Context) error {
		if !h.Connected() {
			return nil
		}
		return event(ctx, h.describePodOf(c), h.describe(c))
	})
}

// Created implements container.Plugins.
func (h *Host) Created(ctx context.Context, c *translate.Object) {
	h.about(ctx, c, func(ctx context.Context, p *api.PodSandbox, c *api.Container) error {
		return h.plugins.PostCreateContainer(ctx, &api.PostCreateContainerRequest{Pod: p, Container: c})
	})
}

// Starting implements container.Plugins.
func (h *Host) Starting(ctx context.Context, c *translate.Object, pid int) error {
	if pid == 0 {
		h.Prepare(ctx, c)
	}
	return h.tell(ctx, func() error {
		if !h.Connected() {
			return nil
		}
		container := h.describe(c)
		container.Pid = uint32(pid)
		return refused("StartContainer", h.plugins.StartContainer(ctx, &api.StartContainerRequest{Pod: h.describePodOf(c), Container: container}))
	})
}

// Started implements container.Plugins.
func (h *Host) Started(ctx context.Context, c *translate.Object) {
	h.about(ctx, c, func(ctx context.Context, p *api.PodSandbox, c *api.Container) error {
		return h.plugins.PostStartContainer(ctx, &api.PostStartContainerRequest{Pod: p, Container: c})
	})
}

// Updating implements container.Plugins.
func (h *Host) Updating(ctx context.Context, c *translate.Object, asked *runtimeapi.LinuxContainerResources, update func(translate.Limits) error) error {
	h.Prepare(ctx, c)
	var wanted *api.LinuxResources
	var updateOthers batch
	var own turn
	err := h.tell(ctx, func() error {
		reply, err := h.plugins.UpdateContainer(ctx, &api.UpdateContainerRequest{
			Pod: h.describePodOf(c), Container: h.describe(c), LinuxResources: describeResources(asked),
		})
		if err != nil {
			return refused("UpdateContainer", err)
		}
		// The last is that of c itself. It is nil if no plugin has changed the request.
		others, last := reply.GetUpdate()[:len(reply.GetUpdate())-1], reply.GetUpdate()[len(reply.GetUpdate())-1]
		wanted, updateOthers, own = last.GetLinux().GetResources(), h.queue(others), h.turns.take(c.ID)
		return nil
	})
	if err != nil {
		return err
	}
	updateOthers(ctx)
	err = own(ctx, func() error {
		limits, err := translateUpdate(asked, wanted)
		if err != nil {
			return refused("UpdateContainer", err)
		}
		return update(limits)
	})
	if err == nil {
		h.about(ctx, c, func(ctx context.Context, p *api.PodSandbox, c *api.Container) error {
			return h.plugins.PostUpdateContainer(ctx, &api.PostUpdateContainerRequest{Pod: p, Container: c})
		})
	}
	return err
}

// Stopped implements container.Plugins.
func (h *Host) Stopped(ctx context.Context, c *translate.Object) {
	h.Prepare(ctx, c)
	updateOthers := h.queue(nil)
	h.notify(ctx, c.ID, func(ctx context.Context) error {
		if !h.firstStop(c.ID) || !h.Connected() {
			return nil
		}
		reply, err := h.plugins.StopContainer(ctx, &api.StopContainerRequest{Pod: h.describePodOf(c), Container: h.describe(c)})
		updateOthers = h.queue(reply.GetUpdate())
		return err
	})
	updateOthers(context.WithoutCancel(ctx))
}

// Removed implements container.Plugins.
func (h *Host) Removed(ctx context.Context, c *translate.Object) {
	h.Stopped(ctx, c)
	h.notify(ctx, c.ID, func(ctx context.Context) error {
		defer h.announced.Delete(c.ID)
		if h.lookUp(c.ID) == nil || !h.Connected() {
			return nil
		}
		return h.plugins.RemoveContainer(ctx, &api.RemoveContainerRequest{Pod: h.describePodOf(c), Container: h.describe(c)})
	})
}
