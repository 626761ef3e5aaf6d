package image

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// reconcile brings the record up to date with a new list. It finds whatever happened while dockshim was down.
func (s *Store) reconcile(ctx context.Context) error {
	defer s.PodsChanged() // A pod's tag may name another image now.
	s.record.table.Flush()
	s.recordEvents()
	if err := s.forgetRemoved(ctx); err != nil {
		return err
	}
	if err := s.reconcilePulls(ctx); err != nil {
		return err
	}
	s.adopt(ctx)

	ours := slices.DeleteFunc(slices.Clone(s.LastKnown()), func(image *translate.Image) bool {
		pulled := s.record.image(image.ID)
		return pulled == nil || pulled.GetOtherUse() != ""
	})
	if len(ours) == 0 && !s.options.CollectAll {
		return nil
	}
	users, err := s.containersByImage(ctx)
	if err != nil {
		return err
	}
	for _, image := range ours {
		use, err := s.findOtherUse(ctx, image.ID, users[image.ID])
		if err != nil {
			return err
		} else if use != "" {
			s.record.markUsed(image.ID, use)
		}
	}
	if s.options.CollectAll {
		return s.findIrremovable(ctx, users)
	}
	return nil
}

func (s *Store) recordEvents() {
	s.others.mu.Lock()
	uses, deletions := maps.Clone(s.others.uses), maps.Clone(s.others.deletions)
	s.others.mu.Unlock()
	for id, use := range uses {
		s.record.markUsed(id, use)
	}
	for id, at := range deletions {
		s.record.forget(id, at)
	}
	s.others.mu.Lock()
	defer s.others.mu.Unlock()
	maps.DeleteFunc(s.others.uses, func(id, use string) bool { return uses[id] == use })
	maps.DeleteFunc(s.others.deletions, func(id string, at time.Time) bool { return deletions[id].Equal(at) })
}

// forgetRemoved asks about each recorded image that the list lacks, since a list leaves some out.
func (s *Store) forgetRemoved(ctx context.Context) error {
	maps.DeleteFunc(s.others.histories, func(id string, _ []string) bool { return s.Known(id) == nil })
	maps.DeleteFunc(s.others.sourceless, func(id string, _ bool) bool { return s.Known(id) == nil })
	record := s.record.get()
	for _, id := range slices.AppendSeq(slices.Collect(maps.Keys(record.GetImages())), maps.Keys(record.GetVerified())) {
		if s.Known(id) != nil {
			continue
		}
		askedAt := time.Now()
		if _, err := s.engine.InspectImage(ctx, id); errdefs.IsNotFound(err) {
			s.record.forget(id, askedAt)
		}
	}
	return ctx.Err()
}

// containersByImage returns the containers that were made from each image, or mount it.
func (s *Store) containersByImage(ctx context.Context) (map[string][]container.Summary, error) {
	summaries, err := s.engine.ListContainers(ctx)
	users := map[string][]container.Summary{}
	for _, summary := range summaries {
		users[summary.ImageID] = append(users[summary.ImageID], summary)
		for _, point := range summary.Mounts {
			if point.Type != mount.TypeImage {
				continue
			}
			if image := s.called(point.Name); image != nil {
				users[image.ID] = append(users[image.ID], summary)
			}
		}
	}
	return users, err
}

// othersContainer returns the name of a container that is neither a pod's nor our own, if there is one.
func (s *Store) othersContainer(containers []container.Summary) string {
	for _, summary := range containers {
		isPods := func(c *translate.Object) bool { return c.ID == summary.ID } // Someone may have renamed it.
		if !isDockshims(docker.NameOf(summary), summary.Labels) && !slices.ContainsFunc(s.options.Pods.Containers(), isPods) {
			return docker.NameOf(summary)
		}
	}
	return ""
}

// findOtherUse says how someone else uses an image that we pulled, or returns "".
func (s *Store) findOtherUse(ctx context.Context, id string, containers []container.Summary) (string, error) {
	image := s.Known(id) // While we waited for Docker, it may have been removed, and even pulled under another name.
	if image == nil || s.record.image(id) == nil {
		return "", nil
	} else if use := s.whyNotOurs(image); use != "" {
		return use, nil
	} else if name := s.othersContainer(containers); name != "" {
		return usedByContainer(name), nil
	}
	for _, other := range s.LastKnown() {
		if built, err := s.isBuiltOn(ctx, other, image); err != nil {
			return "", err
		} else if built {
			return "image " + translate.ShortID(other.ID) + " was built on it", nil
		}
	}
	return "", nil
}

// isBuiltOn goes by layers and history, which any builder keeps of its base. Only the classic one names a parent.
func (s *Store) isBuiltOn(ctx context.Context, image, base *translate.Image) (bool, error) {
	if !startsWith(image.DiffIDs, base.DiffIDs) || s.mayBePulled(image) {
		return false, nil
	}
	baseSteps, err := s.history(ctx, base.ID)
	if err != nil {
		return false, err
	}
	steps, err := s.history(ctx, image.ID)
	if err != nil || len(baseSteps) > 0 && len(steps) > 0 && !startsWith(steps, baseSteps) { // Without a history, the layers decide.
		return false, err
	}
	// A pulled image leaves the record when it is removed, and then looks like a build to whoever has an older list.
	_, err = s.engine.InspectImage(ctx, image.ID)
	return !errdefs.IsNotFound(err) && !s.mayBePulled(image), nil
}

func startsWith(whole, start []string) bool {
	return len(start) > 0 && len(start) <= len(whole) && slices.Equal(whole[:len(start)], start)
}

// mayBePulled reports whether a pull of ours brought an image, or may be bringing it. Docker names an image last.
func (s *Store) mayBePulled(image *translate.Image) bool {
	record := s.record.get()
	return record.GetImages()[image.ID] != nil || slices.ContainsFunc(record.GetPulls(), func(pull *pb.Pull) bool {
		return !slices.Contains(pull.GetPresent(), image.ID) && (len(image.Tags) == 0 || image.HasName(pull.GetName()))
	})
}

// history is empty for an image that is gone, or whose history Docker can't read.
func (s *Store) history(ctx context.Context, id string) ([]string, error) {
	if steps, known := s.others.histories[id]; known {
		return steps, nil
	}
	steps, err := s.engine.ImageHistory(ctx, id)
	if err == nil {
		s.others.histories[id] = steps
	} else if errdefs.IsUnavailable(err) || ctx.Err() != nil {
		return nil, err
	}
	return steps, nil
}

func (s *Store) findIrremovable(ctx context.Context, users map[string][]container.Summary) error {
	ids, err := s.engine.ParentImages(ctx)
	if err != nil {
		return err
	}
	for id, containers := range users {
		if s.othersContainer(containers) != "" {
			ids = append(ids, id)
		}
	}
	s.irremovable.Store(&ids)
	return nil
}
