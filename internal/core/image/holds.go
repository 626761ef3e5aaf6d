package image

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/holder"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

const (
	// holdInterval is the longest time between two looks at the holds. A look that finds nothing to do asks nothing of Docker.
	holdInterval = 10 * time.Second
	// holdRetryDelay follows a failure, such as a prune that took a hold before it had started.
	holdRetryDelay = time.Second
)

// holds keep images from `docker rmi` and from prunes. Only a running container does that: a prune removes
// stopped ones first, and `rmi --force` ignores them. So each held image has one container that only sleeps.
type holds struct {
	due chan struct{}
	// stale means that Docker's holds may not be those in running. Pruned means that pods' names may be gone.
	stale, pruned atomic.Bool
	locks         calls.Locks // By image id.

	running calls.Map[string, string]    // Container ids, by image id.
	local   atomic.Pointer[map[use]bool] // The answers of isLocal for the uses that last were live.
}

func (h *holds) invalidate() {
	h.stale.Store(true)
	calls.Signal(h.due)
}

func (h *holds) heard(event events.Message) {
	_, isHold := event.Actor.Attributes[translate.HoldLabel]
	switch {
	case isHold && event.Action == events.ActionDie:
		h.invalidate()
	case event.Type == events.ImageEventType && event.Action == events.ActionPrune:
		h.pruned.Store(true)
		calls.Signal(h.due)
	}
}

// PodsChanged says that pods may need other images now. It never blocks.
func (s *Store) PodsChanged() { calls.Signal(s.holds.due) }

// keepHolds works beside the calls, so that no pod waits for it.
func (s *Store) keepHolds(ctx context.Context) {
	for wait := holdInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.holds.due:
		case <-time.After(wait):
		}
		if s.options.Pods.Outage() != nil { // Only a whole list of containers can tell that a hold is needless.
			wait = holdRetryDelay
			continue
		}
		err := errors.Join(s.restorePrunedNames(ctx), s.updateHolds(ctx))
		wait = holdInterval
		if err == nil || ctx.Err() != nil {
			continue
		}
		if !errdefs.IsUnavailable(err) {
			klog.ErrorS(err, "Cannot keep the pods' images safe from a prune")
		}
		s.holds.stale.Store(true)
		if errdefs.IsNotFound(err) || errdefs.IsConflict(err) {
			wait = holdRetryDelay
		}
		time.Sleep(debounce) // A hold that dies at once must not keep us busy.
	}
}

func (s *Store) updateHolds(ctx context.Context) (err error) {
	stale := s.holds.stale.Swap(false)
	if stale {
		if err := s.findHolds(ctx); err != nil {
			return err
		}
	}
	held, wanted := s.holds.running.Clone(), s.wantedHolds(ctx)
	for _, use := range wanted {
		err = errors.Join(err, s.hold(ctx, use))
	}
	for id := range held {
		if _, needed := wanted[id]; !needed {
			err = errors.Join(err, s.release(ctx, id))
		}
	}
	return err
}

// findHolds learns which holds run, and removes those that don't.
func (s *Store) findHolds(ctx context.Context) error {
	known := s.holds.running.Clone()
	summaries, err := s.engine.ListContainers(ctx, translate.HoldLabel)
	if err != nil {
		return err
	}
	for id, containerID := range known {
		if !slices.ContainsFunc(summaries, func(summary container.Summary) bool { return summary.ID == containerID }) {
			s.holds.running.Delete(id)
		}
	}
	for _, summary := range summaries {
		if strings.HasPrefix(docker.NameOf(summary), translate.HoldPrefix) {
			err = errors.Join(err, s.holds.locks.With(ctx, summary.ImageID, calls.Exclusive, func() error { return s.checkHold(ctx, summary) }))
		}
	}
	return err
}

// checkHold inspects, because the state in a list lags.
func (s *Store) checkHold(ctx context.Context, summary container.Summary) error {
	details, err := s.engine.InspectContainer(ctx, summary.ID)
	if err == nil && details.State != nil && details.State.Running {
		s.holds.running.Set(summary.ImageID, summary.ID)
		return nil
	} else if calls.IgnoreNotFound(err) != nil {
		return err
	}
	if s.holds.running.Get(summary.ImageID) == summary.ID {
		s.holds.running.Delete(summary.ImageID)
	}
	return s.engine.RemoveContainer(ctx, summary.ID)
}

// wantedHolds returns the images that pods would lose by a prune, by id.
func (s *Store) wantedHolds(ctx context.Context) map[string]use {
	// A claim ends after its container is listed, so in this order no use is missed.
	uses, wanted := s.claims.all(), map[string]use{}
	for _, c := range s.liveContainers() {
		uses = append(uses, usesOf(c)...)
	}
	known, local := *s.holds.local.Load(), map[use]bool{}
	for _, u := range uses {
		if s.isHiddenMount(u) && s.Known(u.id) != nil {
			wanted[u.id] = u
		}
		u.id = s.imageForRestart(u, known)
		if u.id == "" {
			continue
		}
		if _, seen := local[u]; !seen {
			isLocal, answered := known[u]
			local[u] = isLocal || !answered && s.isLocal(ctx, u)
		}
		if local[u] {
			wanted[u.id] = u
		}
	}
	s.holds.local.Store(&local)
	return wanted
}

// isHiddenMount reports whether the edits mount an image's layers, which Docker then takes to be unused.
// Docker's own image mounts keep their files, whatever becomes of the image.
func (s *Store) isHiddenMount(u use) bool { return u.volume && !s.engine.Daemon().ImageMounts }

// imageForRestart returns the id of the image that has the pod's name now, which a build may have moved.
// If none has, it is the one that had the name last, or "" if that is gone.
func (s *Store) imageForRestart(u use, before map[use]bool) string {
	if used := s.Known(u.id); used != nil && (u.name == "" || used.HasName(u.name)) {
		return u.id
	}
	if named := first(s.LastKnown(), func(image *translate.Image) bool { return image.HasName(u.name) }); named != nil {
		return named.ID
	}
	for last := range before {
		if u.name != "" && last.name == u.name {
			u.id = last.id
		}
	}
	if s.Known(u.id) == nil {
		return ""
	}
	return u.id
}

// isLocal reports whether no registry is known to have an image under the pod's name for it.
func (s *Store) isLocal(ctx context.Context, u use) bool {
	if pulled := s.record.image(u.id); pulled != nil && (u.name == "" || s.gaveName(u.id, u.name)) {
		return false
	}
	sources, _ := s.engine.ImageSources(ctx, u.id) // In doubt, it is held.
	return len(sources.Repositories) == 0 || u.name != "" && !sources.Has(u.name)
}

// hold returns once an image's hold runs.
func (s *Store) hold(ctx context.Context, u use) error {
	return s.holds.locks.With(ctx, u.id, calls.Exclusive, func() error {
		if s.holds.running.Get(u.id) != "" {
			return nil
		}
		containerID, err := s.startHold(ctx, u)
		if err != nil {
			return fmt.Errorf("hold image %s: %w", translate.ShortID(u.id), err)
		}
		s.holds.running.Set(u.id, containerID)
		return nil
	})
}

func (s *Store) startHold(ctx context.Context, u use) (id string, err error) {
	sleeper, err := holder.Sleeper()
	if err != nil {
		return "", err
	}
	// Docker reads the accounts at each start, and would wait for ever on an image that has a FIFO there.
	files := map[string][]byte{translate.HoldProgram: sleeper, "/etc/passwd": nil, "/etc/group": nil}
	// The containerd store's prune spares the name that a container was made with.
	spec := translate.HoldSpec(u.id, u.id)
	if image := s.Known(u.id); image != nil && image.HasName(u.name) {
		spec = spec.WithImage(translate.ShortName(u.name))
	}
	started := false
	defer calls.UndoUnless(ctx, &started, spec.Name, s.engine.RemoveContainer)
	if id, err = s.engine.CreateContainer(ctx, spec.Name, spec.Config, spec.Host, spec.Platform); err != nil {
		return "", err
	} else if details, err := s.engine.InspectContainer(ctx, id); err != nil {
		return "", err
	} else if details.Image != u.id {
		return "", fmt.Errorf("%s names another image now: %w", u.name, errdefs.ErrConflict)
	}
	if err := s.engine.WriteFiles(ctx, id, files); err != nil {
		return "", err
	}
	err = s.engine.StartContainer(ctx, id)
	started = err == nil
	return id, err
}

// release removes an image's hold, if it has one, and no container that is being created has just come to need it.
func (s *Store) release(ctx context.Context, imageID string) error {
	return s.holds.locks.With(ctx, imageID, calls.Exclusive, func() error {
		containerID := s.holds.running.Get(imageID)
		if containerID == "" {
			return nil
		} else if _, needed := s.wantedHolds(ctx)[imageID]; needed {
			return nil
		}
		if err := s.engine.RemoveContainer(ctx, containerID); err != nil {
			return err
		}
		s.holds.running.Delete(imageID)
		return nil
	})
}

// restorePrunedNames gives live pods their tags back. Of an image in use, `prune --all` on the classic
// store keeps only one, which need not be the pod's.
func (s *Store) restorePrunedNames(ctx context.Context) (err error) {
	pruned := s.holds.pruned.Swap(false)
	if !pruned {
		return nil
	}
	for u := range *s.holds.local.Load() {
		if u.name != "" && !strings.Contains(u.name, "@") {
			err = errors.Join(err, s.restoreTag(ctx, u.id, u.name))
		}
	}
	return err
}
