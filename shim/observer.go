package shim

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/mirror"
	"github.com/dockshim/dockshim/internal/translate"
)

// What follows from a change in Docker follows here, whether we caused it, someone else did, or
// it happened while we were away.

const upkeepInterval = 10 * time.Second

// Settle implements mirror.Observer.
func (s *service) Settle(before, after *translate.Object) {
	if before == nil && after.Damage != nil {
		klog.ErrorS(after.Damage, "Can't read a container's record; going by its name and other labels", "id", after.ID)
	}
	s.tellStats(before, after)
	var err error
	switch {
	case after == nil && before.Container != nil:
		s.logs.Forget(before.ID)
		err = errors.Join(unlinkLegacyLog(before), s.resources.remove(before.ID))
	case after == nil:
	case after.Sandbox != nil:
		err = s.adopt(after)
	case after.Running():
		err = s.followLog(after)
	case after.Exited():
		err = s.finishLog(after)
	}
	if err != nil {
		klog.ErrorS(err, "Can't keep up with a container", "id", cmp.Or(after, before).ID)
	}
}

// Changed implements mirror.Observer.
func (s *service) Changed(before, after *translate.Object) {
	s.announceChange(before, after)
	if before == nil || after == nil || after.Container == nil || !after.Running() || after.StartedAt == before.StartedAt {
		return
	}
	// A start by hand, or one that Docker finished after its caller gave up, has no extra limits yet.
	if _, awaited := s.starting.Load(after.ID); !awaited {
		s.wakeUpkeep()
	}
}

// Connected implements mirror.Observer.
func (s *service) Connected(snapshot *mirror.Snapshot) {
	s.logs.Prune(func(id string) bool { return s.mirror.LastKnown().Object(id) != nil })
	s.layers.connected(s.mirror)
	s.adoptOrphans(snapshot)
	s.probes.expectStrays(upkeepInterval / 2)
	s.wakeUpkeep()
}

func (s *service) wakeUpkeep() {
	select {
	case s.upkeepDue <- struct{}{}:
	default:
	}
}

// upkeep does what no call waits for.
func (s *service) upkeep(ctx context.Context) error {
	ticks := time.NewTicker(upkeepInterval)
	defer ticks.Stop()
	for {
		var errs []error
		select {
		case <-ctx.Done():
			return nil
		case <-ticks.C:
			if _, err := s.mirror.Snapshot(); err != nil {
				continue
			}
		case <-s.upkeepDue:
			// A crash or a failure may have come between a start and these.
			for _, c := range s.mirror.LastKnown().Containers {
				if c.Running() {
					errs = append(errs, s.applyExtraLimits(ctx, c))
				}
			}
		}
		s.forgetAccounts()
		for id := range s.resources.all() {
			if s.mirror.LastKnown().Object(id) == nil {
				errs = append(errs, s.resources.remove(id))
			}
		}
		if err := errors.Join(append(errs, s.sweepProbes(ctx))...); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Upkeep failed")
		}
	}
}
