package nri

import (
	"context"
	"sync/atomic"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// announced is a pod or a container, from the event of its creation to that of its removal. It is
// kept even while no plugin listens, since one may connect at any moment.
type announced struct {
	stopped atomic.Bool
	ips     []string // A pod's. Its record has them only while it is ready.
	// details are a container's. They are fetched when a plugin first needs them.
	details atomic.Pointer[translate.ProcessDetails]
}

// markStopped reports whether plugins have yet to hear that it has stopped.
func (h *Host) markStopped(id string) bool {
	known := h.announced.Get(id)
	return known != nil && known.stopped.CompareAndSwap(false, true)
}

// announceExisting takes stock of what an earlier dockshim left.
func (h *Host) announceExisting() {
	for _, p := range h.pods.All() {
		if !h.pods.Unfinished(p) {
			known := &announced{ips: p.Record.GetSetUp().GetIps()}
			known.stopped.Store(!p.Holder.Running() && p.Record.GetAttachment() == nil)
			h.announced.Set(p.ID, known)
		}
	}
	containers, _ := h.containers.List("") // Docker may be away again already.
	for _, c := range containers {
		known := &announced{}
		known.stopped.Store(c.Exited())
		h.announced.Set(c.ID, known)
	}
}

// synchronize shows the node to plugins that have just connected. No event is told meanwhile.
func (h *Host) synchronize(ctx context.Context, show adaptation.SyncCB) error {
	var pods []*api.PodSandbox
	for _, p := range h.pods.All() {
		if h.announced.Get(p.ID) != nil {
			pods = append(pods, h.describePod(p))
		}
	}
	// Like containerd, we leave out containers that have ended.
	live := h.containers.All().Where(func(c *container.Container) bool {
		known := h.announced.Get(c.ID)
		return known != nil && !known.stopped.Load()
	})
	if h.mayHavePlugins() {
		_ = calls.ForEach(live, func(c *container.Container) error { return h.fetchDetails(ctx, c) })
	}
	var containers []*api.Container
	for _, c := range live {
		containers = append(containers, h.describe(c))
	}
	updates, err := show(ctx, pods, containers)
	// A container that is starting can't be updated until it has told of its start, which has to wait for us.
	queued := h.queue(updates)
	go func() {
		if failed := queued(context.WithoutCancel(ctx)); len(failed) > 0 {
			klog.Warningf("%d of the updates that an NRI plugin asked for when it connected have failed", len(failed))
		}
	}()
	return err
}
