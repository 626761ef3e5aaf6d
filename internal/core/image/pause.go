package image

import (
	"context"
	"fmt"
	"slices"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Pause names the pause image that a new pod gets.
func (s *Store) Pause() string {
	if !s.options.AnyPauseVersion {
		return s.options.Pause
	}
	var tags []string
	for _, image := range s.LastKnown() {
		tags = append(tags, image.Tags...)
	}
	return translate.NewestVersion(s.options.Pause, tags)
}

// EnsurePause is for when Docker says that the pause image is missing, or it must be verified. It returns one that is there, and may run.
func (s *Store) EnsurePause(ctx context.Context) (ref string, err error) {
	// On a new node, many pods miss it at once.
	err = s.locks.With(ctx, s.options.Pause, calls.Exclusive, func() (err error) {
		verifies := s.Verifies()
		if s.options.AnyPauseVersion && !verifies {
			listing, cancel := context.WithTimeout(ctx, inspectTimeout)
			defer cancel()
			_ = s.list.relist(listing, true) // Without a list, the named version is the one.
		}
		var image *translate.Image
		ref, image, err = s.findPause(ctx)
		if err == nil && verifies { // Its name could be moved before Docker looks it up.
			ref = image.ID
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("pause image %s: %w", s.options.Pause, err)
	}
	return ref, nil
}

// findPause pulls the image if it must. It finds its own credentials, since the kubelet doesn't pull this one.
func (s *Store) findPause(ctx context.Context) (name string, _ *translate.Image, _ error) {
	for _, name := range slices.Compact([]string{s.Pause(), s.options.Pause}) {
		if image, err := s.list.refresh(ctx, name); calls.IgnoreNotFound(err) != nil || err == nil && s.MayRun(image) {
			return name, image, err
		}
	}
	full, err := fullName(s.options.Pause)
	if err != nil {
		return "", nil, err
	}
	image, err := s.pullWithLogins(ctx, full, kubeletLogins, dockerLogins())
	return s.options.Pause, image, err
}
