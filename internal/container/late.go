package container

import (
	"context"
	"slices"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/translate"
)

// A busy Docker may finish a start long after its caller gave up. If the kubelet has made the next attempt
// by then, it never looks at the earlier one again, and the two would run side by side.

// startAlone calls start once no such earlier attempt runs, and takes note if it fails.
func (s *Store) startAlone(ctx context.Context, c *translate.Object, start func() error) error {
	_, failedBefore := s.failedStarts.LoadAndDelete(c.ID)
	err := s.stopSuperseded(ctx, c.Container.GetSandboxId())
	if err == nil {
		err = start()
	}
	if err != nil && (failedBefore || !c.Running()) {
		s.failedStarts.Store(c.ID, true)
		go s.stopIfSuperseded(c)
	}
	return err
}

// stopIfSuperseded is for when no call waits.
func (s *Store) stopIfSuperseded(c *translate.Object) {
	if err := s.stopSuperseded(context.Background(), c.Container.GetSandboxId()); err != nil {
		klog.ErrorS(err, "Cannot stop a container that started after its next attempt was made", "id", c.ID)
	}
}

// stopSuperseded kills each container of a pod that runs although its start failed, and has a later attempt.
func (s *Store) stopSuperseded(ctx context.Context, podID string) error {
	siblings := s.In(podID)
	superseded := slices.DeleteFunc(slices.Clone(siblings), func(c *translate.Object) bool {
		return !c.Running() || !s.startFailed(c.ID) || !slices.ContainsFunc(siblings, func(other *translate.Object) bool {
			mine, theirs := c.Container.GetMetadata(), other.Container.GetMetadata()
			return theirs.GetName() == mine.GetName() && theirs.GetAttempt() > mine.GetAttempt()
		})
	})
	return calls.ForEach(superseded, func(c *translate.Object) error { return s.stop(ctx, c, 0) })
}

func (s *Store) startFailed(id string) bool {
	_, failed := s.failedStarts.Load(id)
	return failed
}
