package container

import (
	"context"
	"fmt"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/pod"
)

// Start succeeds for a container that already runs, as the reply to a start can be lost.
func (s *Store) Start(ctx context.Context, prefix string) error {
	// 1. Keep the pod from being stopped, and other calls off the container.
	p, c, unlock, err := s.lock(ctx, prefix)
	if err != nil {
		return err
	}
	defer unlock()
	if err := s.requireStartable(p, c); err != nil {
		return err
	}
	if c.Running() {
		return s.limitOrKill(ctx, c)
	}
	// 2. See that no earlier attempt runs beside it.
	if err := s.stopEarlierAttempts(ctx, p.ID); err != nil {
		return err
	}
	// 3. Wait until cAdvisor can name the cgroup that is about to appear.
	made := s.watcher.AwaitRecord(ctx, c.ID)
	defer made()
	// 4. Ask NRI plugins whether they want a say before its program runs.
	barrier, err := s.plugins.Starting(ctx, c)
	if err != nil {
		return err
	}
	// 5. Have its launcher start it.
	if err := c.launcher.Start(ctx, c, Start{Pod: p, Barrier: barrier}); err != nil {
		go s.afterFailedStart(c.ID)
		return err
	}
	// 6. Write the limits that Docker knows nothing of.
	c = s.Latest(c)
	if err := s.limitOrKill(ctx, c); err != nil {
		return err
	}
	// 7. Tell the plugins.
	s.plugins.Started(ctx, c)
	return nil
}

// lock returns a container and its pod as they stand once both locks are held.
func (s *Store) lock(ctx context.Context, prefix string) (p *pod.Pod, c *Container, unlock func(), err error) {
	if c, err = s.Find(prefix); err != nil {
		return nil, nil, nil, err
	}
	p, unlockPod, err := s.pods.Lock(ctx, c.PodID, calls.Shared)
	if err != nil {
		return nil, nil, nil, err
	}
	unlockContainer, err := s.locks.Lock(ctx, c.ID, calls.Exclusive)
	if err != nil {
		unlockPod()
		return nil, nil, nil, err
	}
	unlock = func() {
		unlockContainer()
		unlockPod()
	}
	if c, err = s.Find(c.ID); err != nil {
		unlock()
	}
	return p, c, unlock, err
}

func (s *Store) requireStartable(p *pod.Pod, c *Container) error {
	switch err := p.RequireReady(); {
	case err != nil:
		return err
	case c.Exited(): // Docker would run it again, but in CRI each attempt is a container of its own.
		return fmt.Errorf("container %s has already run: %w", c.ID, errdefs.ErrFailedPrecondition)
	case c.NeverStarted() && c.Record.GetAwaitsPlugins() && !s.updates.Get(c.ID).GetAdjusted(): // Its creation was cut short.
		return fmt.Errorf("container %s was never adjusted by NRI plugins, so it must be made again: %w", c.ID, errdefs.ErrFailedPrecondition)
	}
	return nil
}

// limitOrKill leaves no container running without its limits.
func (s *Store) limitOrKill(ctx context.Context, c *Container) error {
	limited := false
	defer calls.UndoUnless(ctx, &limited, c.ID, func(ctx context.Context, _ string) error { return s.end(ctx, c, 0) })
	err := s.writeExtraLimits(ctx, c)
	limited = err == nil
	return err
}

// afterFailedStart sees to a container that may be running all the same, as when only Docker's reply was lost.
func (s *Store) afterFailedStart(id string) {
	s.locks.Hold(id)() // Its start is over once the lock is free.
	if c := s.All().Get(id); c != nil && c.Running() {
		s.afterStart(c, true)
	}
}
