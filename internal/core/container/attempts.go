package container

import (
	"context"
	"slices"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// A busy Docker may finish a start long after its caller gave up. If the kubelet has made the next attempt
// by then, it never looks at the earlier one again, and the two would run side by side.

// stopSuperseded kills each container of a pod that runs although it has a later attempt.
func (s *Store) stopSuperseded(ctx context.Context, podID string) error {
	siblings := s.In(podID)
	superseded := slices.DeleteFunc(slices.Clone(siblings), func(c *translate.Object) bool {
		return !c.Running() || !slices.ContainsFunc(siblings, func(other *translate.Object) bool { return supersedes(other, c) })
	})
	return calls.ForEach(superseded, func(c *translate.Object) error { return s.stop(ctx, c, 0) })
}

// stopSupersededLater is for when no call waits.
func (s *Store) stopSupersededLater(podID string) {
	go func() {
		if err := s.stopSuperseded(context.Background(), podID); err != nil {
			klog.ErrorS(err, "Cannot stop a container that runs beside its next attempt", "pod", podID)
		}
	}()
}

// supersedes goes by the creation times too, since the kubelet takes the newest attempt for the current one.
func supersedes(later, earlier *translate.Object) bool {
	a, b := later.Container.GetMetadata(), earlier.Container.GetMetadata()
	return a.GetName() == b.GetName() && a.GetAttempt() > b.GetAttempt() && later.CreatedAt() > earlier.CreatedAt()
}
