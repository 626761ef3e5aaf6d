package image

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Remove removes an image with all its tags, unless any container uses it. Ref is what the caller asked for.
//
// The kubelet asks by full id, and its list may be minutes old. So a full id removes only an image that is
// still ours to offer. A name or a short id comes from a person, who may remove any.
func (s *Store) Remove(ctx context.Context, id, ref string) error {
	// While one removal is under way, Docker may tell a second that the image is gone, yet still show it.
	return s.locks.With(ctx, id, calls.Exclusive, func() error {
		if err := s.claims.beginRemoval(id); err != nil {
			return err
		}
		defer s.claims.removing.Delete(id)

		mustBeOurs := ref == id && !s.options.CollectAll
		if mustBeOurs {
			s.list.tryRelist()
		}
		if err := s.requireUnused(ctx, id); err != nil {
			return err
		}
		image, err := s.list.refresh(ctx, id)
		if err == nil && mustBeOurs {
			err = s.requireOurs(ctx, image)
		}
		if err == nil {
			err = s.removeWithNames(ctx, image)
		}
		if err != nil {
			return err
		}
		askedAt := time.Now()
		_, err = s.list.refresh(ctx, id)
		if errdefs.IsNotFound(err) {
			s.record.forget(id, askedAt)
		}
		return err
	})
}

func inUse(id, user string) error {
	return fmt.Errorf("image %s is in use by %s: %w", translate.ShortID(id), user, errdefs.ErrFailedPrecondition)
}

// requireUnused also knows the uses that Docker doesn't: image volumes, and containers that it has lost.
func (s *Store) requireUnused(ctx context.Context, id string) error {
	for _, c := range s.options.Pods.Containers() {
		if slices.ContainsFunc(usesOf(c), func(u use) bool { return u.id == id }) {
			return inUse(id, "container "+c.Name)
		}
	}
	if _, wanted := s.wantedHolds(ctx)[id]; wanted {
		return inUse(id, "a pod that needs it for a restart")
	}
	if err := s.release(ctx, id); err != nil { // The last pod that needed it may only just have gone.
		return err
	}
	users, err := s.containersByImage(ctx)
	if err == nil && len(users[id]) > 0 {
		err = inUse(id, "container "+docker.NameOf(users[id][0]))
	}
	return err
}

func (s *Store) requireOurs(ctx context.Context, image *translate.Image) error {
	// While dockshim was down, someone may have removed the image, and then built or loaded the same one.
	sources, err := s.engine.ImageSources(ctx, image.ID)
	if err == nil && len(sources.Repositories) == 0 && len(image.Tags) > 0 {
		s.record.forget(image.ID, time.Now())
	}
	if why := s.whyNotOurs(image); why != "" {
		return fmt.Errorf("image %s is not the kubelet's to collect, as %s; remove it by name, or with docker rmi: %w",
			translate.ShortID(image.ID), why, errdefs.ErrFailedPrecondition)
	}
	return nil
}

// removeWithNames never forces, so Docker itself refuses if a container or a tag has appeared since we looked.
// Unforced, it removes by id only an image with one name. So the others go first, and come back after a refusal.
func (s *Store) removeWithNames(ctx context.Context, image *translate.Image) (err error) {
	var untagged []string
	removed := false
	defer calls.UndoUnless(ctx, &removed, image.ID, func(ctx context.Context, id string) (err error) {
		for _, tag := range untagged {
			err = errors.Join(err, s.restoreTag(ctx, id, tag))
		}
		return err
	})
	for _, name := range extraNames(image) {
		if slices.Contains(image.Tags, name) {
			untagged = append(untagged, name)
		}
		if err := s.engine.RemoveImage(ctx, name); err != nil {
			return err
		}
	}
	err = s.engine.RemoveImage(ctx, image.ID)
	removed = err == nil
	return err
}

// extraNames are all but an image's first name, and the digests in that name's repository.
func extraNames(image *translate.Image) []string {
	names := image.Names()
	if len(names) == 0 {
		return nil
	}
	digests := translate.Repository(names[0]) + "@"
	return slices.DeleteFunc(names[1:], func(name string) bool { return strings.HasPrefix(name, digests) })
}

// restoreTag gives an image a tag back, unless some image has it.
func (s *Store) restoreTag(ctx context.Context, id, tag string) error {
	if _, err := s.engine.InspectImage(ctx, tag); !errdefs.IsNotFound(err) {
		return err
	}
	return calls.IgnoreNotFound(s.engine.TagImage(ctx, id, tag))
}
