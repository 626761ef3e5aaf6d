package image

import (
	"context"
	"fmt"

	"github.com/containerd/errdefs"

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

// EnsurePause is for when Docker says that the pause image is missing. It returns the name of one that is there.
func (s *Store) EnsurePause(ctx context.Context) (name string, err error) {
	// On a new node, many pods miss it at once.
	err = s.locks.With(ctx, s.options.Pause, calls.Exclusive, func() (err error) {
		if s.options.AnyPauseVersion {
			listing, cancel := context.WithTimeout(ctx, inspectTimeout)
			defer cancel()
			_ = s.list.relist(listing, true) // Without a list, the named version is the one.
		}
		name = s.Pause()
		if _, err = s.list.refresh(ctx, name); errdefs.IsNotFound(err) {
			name, err = s.options.Pause, s.pullPause(ctx)
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("pause image %s: %w", s.options.Pause, err)
	}
	return name, nil
}

// pullPause finds its own credentials, since the kubelet doesn't pull this image.
func (s *Store) pullPause(ctx context.Context) error {
	name, err := fullName(s.options.Pause)
	if err == nil {
		_, err = s.pullWithLogins(ctx, name, kubeletLogins, dockerLogins())
	}
	return err
}
