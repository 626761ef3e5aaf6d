package shim

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

const upkeepInterval = 10 * time.Second

// Each change is passed on to the parts that it concerns, whether we caused it, someone else did, or it happened while we were away.

// dockerChanged gives each of Docker's containers to its owner.
func (s *Shim) dockerChanged(before, after *translate.Object) {
	o := cmp.Or(after, before)
	if before == nil && o.Damage != nil {
		klog.ErrorS(o.Damage, "Cannot read a container's record; going by its name and other labels", "id", o.ID)
	}
	if o.Sandbox != nil {
		s.holderChanged(o.ID, pod.DescribePause(s.node(), after))
	} else {
		s.containers.Observe(o.ID, after)
	}
}

func (s *Shim) containerChanged(before, after *container.Container) {
	c := cmp.Or(after, before)
	s.nameContainer(c.ID, after)
	s.meterContainer(c.ID, after)
	s.announce(c.ID, s.pods.Get(c.PodID), containerEvents(before, after))
	if after == nil {
		s.images.PodsChanged()
	}
}

func (s *Shim) holderChanged(id string, holder *pod.Holder) {
	s.pods.Observe(id, holder)
	s.takeover.Observed(id)
}

func (s *Shim) podChanged(before, after *pod.Pod) {
	p := cmp.Or(after, before)
	s.namePod(p.ID, after)
	s.meterPod(p.ID, after)
	s.announce(p.ID, p, podEvents(before, after))
	s.images.PodsChanged()
}

// connected runs at each connection to Docker, once all its containers are known.
func (s *Shim) connected() {
	if err := s.labelForDocker(context.Background()); err != nil {
		klog.ErrorS(err, "Cannot give dockshim's files the SELinux labels of Docker's, so it may be denied them")
	}
	var listing sync.WaitGroup // A restart need not wait for Docker's lists in turn.
	listing.Go(s.images.Connected)
	listing.Go(func() {
		if err := s.publishProgram(context.Background()); err != nil {
			klog.ErrorS(err, "Cannot give containerd the shim binary yet")
		}
	})
	var damagedHolders []string
	if !s.resumed.Load() {
		s.trials.AbortLeftovers()
		ctx, cancel := context.WithTimeout(context.Background(), upkeepInterval)
		defer cancel()
		var err error
		damagedHolders, err = s.processes.Resume(ctx)
		err = errors.Join(err, s.tidyMonitors(ctx, false))
		if err != nil {
			klog.ErrorS(err, "Cannot tidy what an earlier dockshim left")
		}
		s.resumed.Store(true)
	}
	listing.Wait()
	s.trials.Begin()
	s.logs.Prune(func(id string) bool { return !s.mirror.Lacks(id) })
	s.layers.connected(s.mirror.Lacks)
	s.takeover.ImportOrphans(damagedHolders)
	s.containers.Connected()
	calls.Signal(s.reconnected)
	s.cadvisor.Connected(s.node().ContainerdSocket())
	if s.nri != nil {
		s.nri.DockerConnected()
	}
}

// upkeep finishes what a crash or a failed call left undone. No call waits for it.
func (s *Shim) upkeep(ctx context.Context) error {
	for ticks := time.Tick(upkeepInterval); ; {
		var err error
		select {
		case <-ctx.Done():
			return nil
		case <-s.reconnected:
			err = s.images.Reader.Sweep(ctx)
		case <-ticks:
			if s.mirror.Outage() == nil { // Only a whole snapshot can tell that something is gone.
				s.takeover.Retry(ctx)
				s.pods.Flush()
				if s.unpublished.Load() {
					_ = s.publishProgram(ctx) // The first failure was logged.
				}
				err = errors.Join(s.containers.Upkeep(), s.tidyMonitors(ctx, true), s.images.Reader.Sweep(ctx))
			}
		}
		if err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Upkeep failed")
		}
	}
}

func (s *Shim) tidyMonitors(ctx context.Context, trialMayRun bool) error {
	find := func(id string) *container.Container { return s.containers.All().Get(id) }
	podIDs := mapped(s.pods.All(), func(p *pod.Pod) string { return p.ID })
	return errors.Join(s.monitored.Upkeep(ctx, find, trialMayRun), s.monitors.Prune(ctx, podIDs))
}
