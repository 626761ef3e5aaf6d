package mirror

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Writer changes Docker's containers. Each method returns only once the mirror shows the change,
// so that the caller's next read does too.
type Writer struct {
	Engine *docker.Client
	Mirror *Mirror
}

// Create makes a container. If another of the mirror's has its name, as after a lost reply, makeRoom may
// remove that or refuse. A name that stays taken gets a random seventh part.
func (w Writer) Create(ctx context.Context, spec translate.Spec, makeRoom func(namesake *translate.Object) error) (*translate.Object, error) {
	id, err := w.Engine.CreateContainer(ctx, spec.Name, spec.Config, spec.Host)
	if log := spec.Host.LogConfig; errdefs.IsInvalidArgument(err) && log.Config != nil && log.Type == w.Engine.Daemon().LogDriver {
		spec = spec.WithBufferedLog()
		id, err = w.Engine.CreateContainer(ctx, spec.Name, spec.Config, spec.Host)
	}
	if errdefs.IsConflict(err) {
		if err := w.clearName(ctx, spec.Name, makeRoom); err != nil {
			return nil, err
		}
		id, err = w.Engine.CreateContainer(ctx, spec.Name, spec.Config, spec.Host)
	}
	if errdefs.IsConflict(err) {
		var suffix [4]byte
		_, _ = rand.Read(suffix[:])
		id, err = w.Engine.CreateContainer(ctx, fmt.Sprintf("%s_%x", spec.Name, suffix), spec.Config, spec.Host)
	}
	if err != nil {
		return nil, err
	}
	shown := false
	defer calls.UndoUnless(ctx, &shown, id, w.Remove)
	created, err := w.show(ctx, id)
	shown = err == nil
	return created, err
}

func (w Writer) clearName(ctx context.Context, name string, makeRoom func(*translate.Object) error) error {
	details, err := w.Engine.InspectContainer(ctx, name)
	if err != nil {
		return calls.IgnoreNotFound(err)
	}
	namesake, err := w.Mirror.Refresh(ctx, details.ID)
	if err != nil || namesake == nil {
		return err
	}
	return makeRoom(namesake)
}

// Start succeeds too when the container already runs.
func (w Writer) Start(ctx context.Context, id string) (*translate.Object, error) {
	// Record, then act: it could run, exit and be pruned before we next look.
	if o := w.Mirror.LastKnown().Object(id); o != nil && o.NeverStarted() {
		w.Mirror.records.save(o)
	}
	startErr := w.Engine.StartContainer(ctx, id)
	started, err := w.show(ctx, id) // A failed start changes the container too, and sends no event.
	return started, cmp.Or(startErr, err)
}

// Remove kills and removes a container. One that is gone is no error.
func (w Writer) Remove(ctx context.Context, id string) error {
	w.Mirror.records.unwanted.Store(id, true)
	return w.after(ctx, id, w.Engine.RemoveContainer(ctx, id))
}

// RemoveStopped is Remove, but refuses a container that runs.
func (w Writer) RemoveStopped(ctx context.Context, id string) error {
	if err := w.Engine.RemoveStoppedContainer(ctx, id); err != nil {
		return err
	}
	w.Mirror.records.unwanted.Store(id, true)
	return w.after(ctx, id, nil)
}

func (w Writer) after(ctx context.Context, id string, err error) error {
	if err == nil {
		_, err = w.Mirror.Refresh(ctx, id)
	}
	return err
}

// show is Refresh for a container that should still be there.
func (w Writer) show(ctx context.Context, id string) (*translate.Object, error) {
	o, err := w.Mirror.Refresh(ctx, id)
	if err == nil && o == nil {
		err = fmt.Errorf("container %s was removed meanwhile: %w", id, errdefs.ErrAborted)
	}
	return o, err
}
