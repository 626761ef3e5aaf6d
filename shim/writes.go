package shim

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/translate"
)

// Each write to Docker here returns only once the mirror shows it, so that the caller's next read does too.

// create makes a Docker container. If its name is held by a sandbox or container, as after a lost
// reply, makeRoom may remove that or refuse. A name that stays taken gets a random seventh part,
// as cri-dockerd's do.
func (s *service) create(ctx context.Context, spec translate.Spec, makeRoom func(holder *translate.Object) error) (*translate.Object, error) {
	id, err := s.engine.CreateContainer(ctx, spec.Name, spec.Config, spec.Host)
	if errdefs.IsInvalidArgument(err) && s.engine.Daemon().LogDriver == spec.Host.LogConfig.Type && spec.Host.LogConfig.Config != nil {
		spec = spec.WithBufferedLog()
		id, err = s.engine.CreateContainer(ctx, spec.Name, spec.Config, spec.Host)
	}
	if errdefs.IsConflict(err) {
		if err := s.clearName(ctx, spec.Name, makeRoom); err != nil {
			return nil, err
		}
		id, err = s.engine.CreateContainer(ctx, spec.Name, spec.Config, spec.Host)
	}
	if errdefs.IsConflict(err) {
		var suffix [4]byte
		_, _ = rand.Read(suffix[:])
		id, err = s.engine.CreateContainer(ctx, fmt.Sprintf("%s_%x", spec.Name, suffix), spec.Config, spec.Host)
	}
	if err != nil {
		return nil, err
	}
	created, err := s.refresh(ctx, id)
	if err != nil {
		s.undo(ctx, id, s.remove)
	}
	return created, err
}

func (s *service) clearName(ctx context.Context, name string, makeRoom func(*translate.Object) error) error {
	details, err := s.engine.InspectContainer(ctx, name)
	if err != nil {
		return goneIsDone(err)
	}
	holder, err := s.mirror.Refresh(ctx, details.ID)
	if err != nil || holder == nil {
		return err
	}
	return makeRoom(holder)
}

func (s *service) start(ctx context.Context, id string) (*translate.Object, error) {
	startErr := s.engine.StartContainer(ctx, id)
	// A failed start changes the container too, and sends no event.
	started, err := s.refresh(ctx, id)
	if startErr != nil {
		return nil, startErr
	}
	return started, err
}

func (s *service) stop(ctx context.Context, o *translate.Object, grace time.Duration) error {
	return s.mirror.Stop(ctx, o, grace)
}

func (s *service) remove(ctx context.Context, id string) error {
	if err := s.engine.RemoveContainer(ctx, id); err != nil {
		return err
	}
	_, err := s.mirror.Refresh(ctx, id)
	return err
}

// refresh is for a container that should still be there.
func (s *service) refresh(ctx context.Context, id string) (*translate.Object, error) {
	o, err := s.mirror.Refresh(ctx, id)
	if err == nil && o == nil {
		err = fmt.Errorf("container %s was removed meanwhile: %w", id, errdefs.ErrAborted)
	}
	return o, err
}
