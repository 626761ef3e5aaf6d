package shim

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/translate"
)

const upkeepInterval = 10 * time.Second

// upkeep finishes what a crash or a failed call left undone. No call waits for it.
func (s *service) upkeep(ctx context.Context) error {
	ticks := time.NewTicker(upkeepInterval)
	defer ticks.Stop()
	for {
		var errs []error
		select {
		case <-ctx.Done():
			return nil
		case <-s.limitsInDoubt:
			for _, c := range s.mirror.LastKnown().Containers {
				errs = append(errs, s.restoreLimits(ctx, c))
			}
			errs = append(errs, s.sweepProbes(ctx))
		case <-ticks.C:
			// Only a whole snapshot can tell that a container is gone.
			if _, err := s.mirror.Snapshot(); err == nil {
				s.forgetAccounts()
				s.sandboxes.Flush()
				s.resources.Flush()
				s.node.Flush()
				errs = append(errs, s.network.CollectGarbage(ctx, func() []string {
					return mapped(s.podsIn(s.mirror.LastKnown()), func(p pod) string { return p.id })
				}))
				gone := func(id string) bool { return s.mirror.LastKnown().Object(id) == nil }
				errs = append(errs, s.undoSystemdReload(), s.resources.RemoveIf(gone), s.sweepProbes(ctx))
			}
		}
		if err := errors.Join(errs...); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Upkeep failed")
		}
	}
}

// recheckLimits is for when a container may have started with no call there to write its extra limits.
func (s *service) recheckLimits() {
	select {
	case s.limitsInDoubt <- struct{}{}:
	default:
	}
}

func (s *service) restoreLimits(ctx context.Context, c *translate.Object) error {
	if !c.Running() {
		return nil
	}
	release, err := s.locks.Acquire(ctx, c.ID, exclusive)
	if err != nil {
		return err
	}
	defer release()
	return s.writeExtraLimits(ctx, c, s.resourcesOf(c))
}

// undoSystemdReload restores the limits that systemd has reset because it was never told of them.
func (s *service) undoSystemdReload() error {
	var errs []error
	for _, c := range s.mirror.LastKnown().Containers {
		if c.Running() && s.systemdOwnsV2() && !s.locks.Wanted(c.ID) {
			errs = append(errs, s.cgroups.RestoreLimits(s.cgroupOf(c), s.resourcesOf(c).GetUnified()))
		}
	}
	return errors.Join(errs...)
}
