// Package container owns the containers of pods: their life, their limits and the copy of their logs.
//
// Reads come from the mirror. A container's lock, taken after its pod's, orders
// its start and its updates. Stops hold no lock, as a grace period may be hours long.
package container

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/logcopy"
	"github.com/dockshim/dockshim/internal/docker/mirror"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/node"
)

// Options are what a Store works with.
type Options struct {
	StateDir   string
	Docker     mirror.Writer
	Node       func() *node.Node
	Pods       *pod.Store
	Images     *image.Store
	Logs       *logcopy.Logs
	LogOptions map[string]string // For Docker's log driver.
	// DoubtHook is told of a start that failed before it reached the wrapper.
	DoubtHook func()
	Plugins   Plugins // Nil if NRI is off.
}

// Store is safe for concurrent use.
type Store struct {
	Options
	Limits *Limits

	locks  calls.Locks // By id.
	naming calls.Locks // By Docker name, while a container is created.

	unfinished calls.Unfinished // By pod id.
}

// Open needs no Docker yet.
func Open(options Options) (s *Store, err error) {
	s = &Store{Options: options}
	if s.Plugins == nil {
		s.Plugins = noPlugins{}
	}
	s.Limits, err = openLimits(s)
	return s, err
}

// WithPrefix lists the containers whose ids start with prefix. It fails while Docker is out of touch.
func (s *Store) WithPrefix(prefix string) ([]*translate.Object, error) {
	snapshot, err := s.Docker.Mirror.Snapshot()
	return s.Finished(snapshot.WithPrefix(prefix)), err
}

// Finished leaves out pause containers, and those that Create is still making.
func (s *Store) Finished(snapshot mirror.Snapshot) []*translate.Object {
	return snapshot.Where(func(o *translate.Object) bool {
		return o.Container != nil && (!o.NeverStarted() || !s.unfinished.Has(o.Container.GetSandboxId(), o.CreatedAt()))
	})
}

// Find takes an id or a prefix of one.
func (s *Store) Find(prefix string) (*translate.Object, error) {
	matches, err := s.WithPrefix(prefix)
	if err != nil {
		return nil, err
	}
	return calls.Only(matches, "container", "container_id", prefix)
}

// FindRunning is Find for a container that must be running.
func (s *Store) FindRunning(prefix string) (*translate.Object, error) {
	c, err := s.Find(prefix)
	if err == nil && !c.Running() {
		return nil, fmt.Errorf("container %s is not running: %w", c.ID, errdefs.ErrFailedPrecondition)
	}
	return c, err
}

// FindForProbe is FindRunning for an exec probe, which must not fail just because Docker is out of touch.
// A container that started through the wrapper can be entered without Docker.
func (s *Store) FindForProbe(prefix string) (*translate.Object, error) {
	c, err := s.FindRunning(prefix)
	if !errdefs.IsUnavailable(err) {
		return c, err
	}
	known := s.Finished(s.Docker.Mirror.LastKnown().WithPrefix(prefix))
	if len(known) != 1 || !known[0].Container.GetHooked() || !known[0].Running() || hasEnded(known[0].Pid) {
		return nil, err
	}
	return known[0], nil
}

// In lists a pod's containers, as last known.
func (s *Store) In(podID string) []*translate.Object {
	return s.Docker.Mirror.LastKnown().Where(func(o *translate.Object) bool { return o.Container != nil && o.Container.GetSandboxId() == podID })
}

// Status shows a container's limits as they stand after any updates.
func (s *Store) Status(c *translate.Object) *runtimeapi.ContainerStatus {
	return translate.ContainerStatus(c, s.Limits.Of(c))
}

// CgroupOf returns the path of a container's cgroup, which a plugin may have chosen.
func (s *Store) CgroupOf(c *translate.Object) string {
	if chosen := s.Limits.Records.Get(c.ID).GetCgroup(); chosen != "" {
		return chosen
	}
	return s.Node().CgroupOf(c)
}

// Start succeeds for a container that already runs, as the reply to a start can be lost.
func (s *Store) Start(ctx context.Context, prefix string) error {
	c, err := s.Find(prefix)
	if err != nil {
		return err
	}
	return s.Pods.With(ctx, c.Container.GetSandboxId(), calls.Shared, func(p *pod.Pod) error {
		return s.locks.With(ctx, c.ID, calls.Exclusive, func() error {
			c, err := s.Find(c.ID)
			if err = cmp.Or(err, p.RequireReady()); err != nil {
				return err
			}
			return s.start(ctx, p, c)
		})
	})
}

func (s *Store) start(ctx context.Context, p *pod.Pod, c *translate.Object) error {
	// Docker would run it again, but in CRI each attempt is a container of its own.
	if !c.NeverStarted() && !c.Running() {
		return fmt.Errorf("container %s has already run: %w", c.ID, errdefs.ErrFailedPrecondition)
	}
	if err := s.requireAdjusted(c); err != nil {
		return err
	} else if err := s.Logs.Follow(c); err != nil {
		return err
	}
	id, wasRunning := c.ID, c.Running()
	if !wasRunning {
		if err := s.stopSuperseded(ctx, p.ID); err != nil {
			return err
		}
	}
	err := s.startAnnounced(ctx, c, func() (err error) {
		c, err = s.startInDocker(ctx, p, c)
		return err
	})
	if err != nil {
		s.Limits.ScheduleRestore(id) // It may be running all the same.
		return err
	}
	limited := false
	defer calls.UndoUnless(ctx, &limited, c.ID, func(ctx context.Context, id string) error { return s.Docker.Stop(ctx, id, 0) })
	err = s.Limits.apply(ctx, c)
	limited = err == nil
	if limited && !wasRunning {
		s.Plugins.Started(ctx, c)
	}
	return err
}

// Stop kills a container if it has not ended within the grace period.
func (s *Store) Stop(ctx context.Context, prefix string, grace time.Duration) error {
	c, err := s.Find(prefix)
	if err != nil {
		return err
	}
	return s.stop(ctx, c, grace)
}

func (s *Store) stop(ctx context.Context, c *translate.Object, grace time.Duration) error {
	if err := s.Docker.Stop(ctx, c.ID, grace); err != nil {
		return err
	}
	// One that was never started stays as it is, and can still be.
	c = cmp.Or(s.Docker.Mirror.LastKnown().Object(c.ID), c)
	if !c.NeverStarted() {
		s.Plugins.Stopped(ctx, c)
	}
	return nil
}

// Remove leaves the log file, which is the kubelet's to delete.
func (s *Store) Remove(ctx context.Context, prefix string) error {
	c, err := s.Find(prefix)
	// Stopping it first gets its last lines copied while Docker still has them.
	if err == nil && c.Running() {
		err = s.stop(ctx, c, 0)
	}
	if err != nil {
		return err
	}
	return s.remove(ctx, c)
}

func (s *Store) remove(ctx context.Context, c *translate.Object) error {
	c = cmp.Or(s.Docker.Mirror.LastKnown().Object(c.ID), c)
	s.Plugins.Prepare(ctx, c)
	if err := s.Docker.Remove(ctx, c.ID); err != nil {
		return err
	}
	s.Plugins.Removed(ctx, c)
	return nil
}

// AnyIn implements pod.Containers.
func (s *Store) AnyIn(podID string) bool { return len(s.In(podID)) > 0 }

// KillAllIn implements pod.Containers.
func (s *Store) KillAllIn(ctx context.Context, podID string) error {
	return calls.ForEach(s.In(podID), func(c *translate.Object) error { return s.stop(ctx, c, 0) })
}

// RemoveAllIn implements pod.Containers.
func (s *Store) RemoveAllIn(ctx context.Context, podID string) error {
	return calls.ForEach(s.In(podID), func(c *translate.Object) error { return s.remove(ctx, c) })
}

// Settle does what must be done before a change to a container shows, whoever caused it.
// Before is nil for a container that is new to us, and after for one that is gone.
func (s *Store) Settle(before, after *translate.Object) error {
	if after == nil {
		return cmp.Or(s.Logs.Update(before, nil), s.Limits.Records.Remove(before.ID), removeEdits(before))
	}
	return s.Logs.Update(before, after)
}

// Changed follows Settle, once the change shows.
func (s *Store) Changed(before, after *translate.Object) {
	if before != nil && after != nil && after.Running() && after.StartedAt != before.StartedAt {
		s.stopSupersededLater(after.Container.GetSandboxId())
		// A start by hand, or one that Docker finished after its caller gave up, has no extra limits yet.
		if !s.locks.Wanted(after.ID) {
			s.Limits.ScheduleRestore(after.ID)
		}
	}
	if before != nil && (after == nil || after.Exited() && !before.Exited()) {
		go s.announceEnd(before, after)
	}
}

// Connected sees to the containers that may have started while Docker was out of touch.
func (s *Store) Connected() {
	var ids []string
	pods := map[string]bool{}
	for _, c := range s.Limits.running() {
		ids, pods[c.Container.GetSandboxId()] = append(ids, c.ID), true
	}
	s.Limits.ScheduleRestore(ids...)
	for podID := range pods {
		s.stopSupersededLater(podID)
	}
}

// announceEnd tells the plugins of an exit or a removal that no call of ours may have caused.
func (s *Store) announceEnd(before, after *translate.Object) {
	_ = s.locks.Alone(before.ID, func() error { return nil }) // They must hear of its start first.
	if after == nil {
		s.Plugins.Removed(context.Background(), before)
	} else {
		s.Plugins.Stopped(context.Background(), after)
	}
}
