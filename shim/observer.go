package shim

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/docker/docker/api/types/events"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/feature/cadvisor"
)

const upkeepInterval = 10 * time.Second

// observer passes each change on to the parts that it concerns, whether we caused it, someone else did,
// or it happened while we were away.
type observer struct{ *parts }

// BeforePublish implements mirror.Observer.
func (s observer) BeforePublish(before, after *translate.Object) {
	o := cmp.Or(after, before)
	if before == nil && o.Damage != nil {
		klog.ErrorS(o.Damage, "Cannot read a container's record; going by its name and other labels", "id", o.ID)
	}
	if o.Sandbox != nil {
		s.holderChanged(o.ID, s.pauses.Describe(after))
		return
	}
	if o.Lost { // cAdvisor has nothing left to look up.
		s.nameContainer(o.ID, nil)
	} else {
		s.nameContainer(o.ID, after)
	}
	s.meterContainer(o.ID, after)
	if err := s.containers.Settle(before, after); err != nil {
		klog.ErrorS(err, "Cannot keep up with a container", "id", o.ID)
	}
}

// AfterPublish implements mirror.Observer.
func (s observer) AfterPublish(before, after *translate.Object) {
	if c := cmp.Or(after, before); c.Container != nil {
		s.containers.Changed(before, after)
		s.announce(c.ID, s.pods.Get(c.Container.GetSandboxId()), containerEvents(before, after))
	}
	if after == nil {
		s.images.PodsChanged()
	}
}

func (s observer) holderChanged(id string, holder *pod.Holder) {
	s.pods.Observe(id, holder)
	s.takeover.Observed(id)
}

func (s observer) podChanged(before, after *pod.Pod) {
	p := cmp.Or(after, before)
	s.namePod(p.ID, after)
	s.meterPod(p.ID, after)
	s.announce(p.ID, p, podEvents(before, after))
	s.images.PodsChanged()
}

// Connected implements mirror.Observer.
func (s observer) Connected() {
	s.images.Connected()
	var damagedHolders []string
	if !s.resumed.Load() {
		ctx, cancel := context.WithTimeout(context.Background(), upkeepInterval)
		defer cancel()
		var err error
		damagedHolders, err = s.processes.Resume(ctx)
		if err = errors.Join(err, s.containers.PruneEdits(false)); err != nil {
			klog.ErrorS(err, "Cannot tidy what an earlier dockshim left")
		}
		s.resumed.Store(true)
	}
	s.trials.Begin()
	s.logs.Prune(func(id string) bool { return !s.mirror.Lacks(id) })
	s.layers.connected(s.mirror.Lacks)
	s.takeover.ImportOrphans(damagedHolders)
	s.containers.Connected()
	s.cadvisor.Connected(cadvisor.DockersSocket(s.node().ContainerdAddress))
	if s.nri != nil {
		s.nri.DockerConnected()
	}
}

// Heard implements mirror.Observer.
func (s observer) Heard(event events.Message) { s.images.Heard(event) }

// upkeep finishes what a crash or a failed call left undone. No call waits for it.
func (s observer) upkeep(ctx context.Context) error {
	ticks := time.NewTicker(upkeepInterval)
	defer ticks.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return nil
		case <-s.containers.Limits.RestoreIsDue:
			err = errors.Join(s.containers.Limits.Restore(ctx), s.images.Reader.Sweep(ctx))
		case <-ticks.C:
			if s.outage() == nil { // Only a whole snapshot can tell that something is gone.
				s.takeover.Retry(ctx)
				s.pods.Records.Flush()
				err = errors.Join(s.containers.Limits.Upkeep(), s.containers.PruneEdits(true), s.images.Reader.Sweep(ctx))
			}
		}
		if err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Upkeep failed")
		}
	}
}
