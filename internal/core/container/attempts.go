package container

import (
	"context"
	"slices"
	"time"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/pod"
)

// A busy Docker may finish a start long after its caller gave up. If the kubelet has made the next attempt
// by then, it never looks at the earlier one again, and the two would run side by side.

// stopEarlierAttempts kills each container of a pod that runs although it has a later attempt.
func (s *Store) stopEarlierAttempts(ctx context.Context, podID string) error {
	earlier := slices.DeleteFunc(s.In(podID), func(c *Container) bool { return !c.Running() || !s.superseded(c) })
	return calls.ForEach(earlier, func(c *Container) error { return s.stop(ctx, c, 0) })
}

// superseded goes by the creation times too, since the kubelet takes the newest attempt for the current one.
func (s *Store) superseded(c *Container) bool {
	metadata := c.Record.GetMetadata()
	return slices.ContainsFunc(s.All(), func(later *Container) bool {
		return later.PodID == c.PodID && later.Record.GetMetadata().GetName() == metadata.GetName() &&
			later.Record.GetMetadata().GetAttempt() > metadata.GetAttempt() && later.Record.GetCreatedAt() > c.Record.GetCreatedAt()
	})
}

// creationTime is now, or later if the clock has stepped back.
func (s *Store) creationTime(p *pod.Pod, name string) int64 {
	now := time.Now().UnixNano()
	for _, c := range s.All() {
		if c.Record.GetCreatedAt() >= now && c.Record.GetMetadata().GetName() == name &&
			s.pods.GetOrBare(c.PodID).Sandbox.GetMetadata().GetUid() == p.Sandbox.GetMetadata().GetUid() {
			now = c.Record.GetCreatedAt() + 1
		}
	}
	return now
}
