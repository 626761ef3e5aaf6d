package shim

import (
	"cmp"
	"context"
	"errors"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/cgroup"
	"github.com/dockshim/dockshim/internal/mirror"
	"github.com/dockshim/dockshim/internal/translate"
)

// What follows from a change in Docker follows here, whether we caused it, someone else did, or
// it happened while we were away.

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
		err = errors.Join(unlinkLegacyLog(before), s.resources.Remove(before.ID))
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
	if !s.locks.Wanted(after.ID) {
		s.recheckLimits()
	}
}

// Connected implements mirror.Observer.
func (s *service) Connected(snapshot *mirror.Snapshot) {
	s.logs.Prune(func(id string) bool { return s.mirror.LastKnown().Object(id) != nil })
	s.layers.connected(s.mirror)
	s.scopesTakeOOMPolicy.Store(s.systemdOwnsV2() && cgroup.ScopesTakeOOMPolicy(context.Background()))
	s.adoptOrphans(snapshot)
	s.probes.expectStrays(upkeepInterval / 2)
	s.recheckLimits()
}
