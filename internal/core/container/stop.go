package container

import (
	"context"
	"time"

	"github.com/dockshim/dockshim/internal/calls"
)

// Stop kills a container if it has not ended within the grace period.
func (s *Store) Stop(ctx context.Context, prefix string, grace time.Duration) error {
	c, err := s.Find(prefix)
	if err != nil {
		return err
	}
	return s.stop(ctx, c, grace)
}

func (s *Store) stop(ctx context.Context, c *Container, grace time.Duration) error {
	if err := s.end(ctx, c, grace); err != nil {
		return err
	}
	// One that was never started stays as it is, and can still be.
	if c := s.Latest(c); !c.NeverStarted() {
		s.plugins.Stopped(ctx, c)
	}
	return nil
}

func (s *Store) end(ctx context.Context, c *Container, grace time.Duration) error {
	return s.docker.Stop(ctx, c.ID, grace, func(ctx context.Context, signal string) error {
		return c.launcher.Signal(ctx, s.Latest(c), signal)
	})
}

// Remove leaves the log file, which is the kubelet's to delete.
func (s *Store) Remove(ctx context.Context, prefix string) error {
	c, err := s.Find(prefix)
	// Stopping it first gets its last lines logged.
	if err == nil && c.Running() {
		err = s.stop(ctx, c, 0)
	}
	if err != nil {
		return err
	}
	return s.remove(ctx, c)
}

func (s *Store) remove(ctx context.Context, c *Container) error {
	c = s.Latest(c)
	s.plugins.Removing(ctx, c)
	if err := s.docker.Remove(ctx, c.ID); err != nil {
		return err
	}
	s.plugins.Removed(ctx, c)
	return nil
}

// AnyIn implements pod.Containers.
func (s *Store) AnyIn(podID string) bool { return len(s.In(podID)) > 0 }

// KillAllIn implements pod.Containers.
func (s *Store) KillAllIn(ctx context.Context, podID string) error {
	return calls.ForEach(s.In(podID), func(c *Container) error { return s.stop(ctx, c, 0) })
}

// RemoveAllIn implements pod.Containers.
func (s *Store) RemoveAllIn(ctx context.Context, podID string) error {
	return calls.ForEach(s.In(podID), func(c *Container) error { return s.remove(ctx, c) })
}
