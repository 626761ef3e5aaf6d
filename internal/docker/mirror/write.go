package mirror

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Each change to a container returns only once the mirror shows it, so that the caller's next read does too.

// Create makes a container. If another of the mirror's has its name, as after a lost reply, makeRoom may
// remove that or refuse. A name that stays taken gets a random seventh part.
func (m *Mirror) Create(ctx context.Context, spec translate.Spec, makeRoom func(namesake *translate.Object) error) (*translate.Object, error) {
	id, err := m.engine.CreateContainer(ctx, spec.Name, spec.Config, spec.Host, spec.Platform)
	if log := spec.Host.LogConfig; errdefs.IsInvalidArgument(err) && log.Config != nil && log.Type == m.engine.Daemon().LogDriver {
		spec = spec.WithBufferedLog()
		id, err = m.engine.CreateContainer(ctx, spec.Name, spec.Config, spec.Host, spec.Platform)
	}
	if errdefs.IsConflict(err) {
		if err := m.clearName(ctx, spec.Name, makeRoom); err != nil {
			return nil, err
		}
		id, err = m.engine.CreateContainer(ctx, spec.Name, spec.Config, spec.Host, spec.Platform)
	}
	if errdefs.IsConflict(err) {
		var suffix [4]byte
		_, _ = rand.Read(suffix[:])
		id, err = m.engine.CreateContainer(ctx, fmt.Sprintf("%s_%x", spec.Name, suffix), spec.Config, spec.Host, spec.Platform)
	}
	if err != nil {
		return nil, err
	}
	shown := false
	defer calls.UndoUnless(ctx, &shown, id, m.Remove)
	created, err := m.require(ctx, id)
	shown = err == nil
	return created, err
}

func (m *Mirror) clearName(ctx context.Context, name string, makeRoom func(*translate.Object) error) error {
	details, err := m.engine.InspectContainer(ctx, name)
	if err != nil {
		return calls.IgnoreNotFound(err)
	}
	namesake, err := m.Refresh(ctx, details.ID)
	if err != nil || namesake == nil {
		return err
	}
	return makeRoom(namesake)
}

// Start succeeds too when the container already runs. If a monitor says that it does, Docker finishes its own records meanwhile.
func (m *Mirror) Start(ctx context.Context, id string) error {
	// Record, then act: it could run, exit and be pruned before we next look.
	if o := m.LastKnown().Get(id); o != nil && o.NeverStarted() {
		m.records.save(o)
	}
	// Docker's call ends with ours only until we have returned.
	starting, cancelStart := context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, func() { cancelStart(context.Cause(ctx)) })()
	waiting, finish := context.WithCancel(context.Background())
	var err error
	go func() {
		defer finish()
		defer cancelStart(nil)
		startErr := m.engine.StartContainer(starting, id)
		_, showErr := m.require(starting, id) // A failed start changes the container too, and sends no event.
		err = cmp.Or(startErr, showErr)
	}()
	if m.await(waiting, id, func(o *translate.Object) bool { return o != nil && o.Monitored }) == nil {
		return nil
	}
	return err
}

// Remove kills and removes a container. One that is gone is no error.
func (m *Mirror) Remove(ctx context.Context, id string) error {
	m.records.unwanted.Set(id, true)
	return m.after(ctx, id, m.engine.RemoveContainer(ctx, id))
}

// RemoveStopped is Remove, but refuses a container that runs.
func (m *Mirror) RemoveStopped(ctx context.Context, id string) error {
	if err := m.engine.RemoveStoppedContainer(ctx, id); err != nil {
		return err
	}
	m.records.unwanted.Set(id, true)
	return m.after(ctx, id, nil)
}

func (m *Mirror) after(ctx context.Context, id string, err error) error {
	if err == nil {
		_, err = m.Refresh(ctx, id)
	}
	return err
}

// require is Refresh for a container that should still be there.
func (m *Mirror) require(ctx context.Context, id string) (*translate.Object, error) {
	o, err := m.Refresh(ctx, id)
	if err == nil && o == nil {
		err = fmt.Errorf("container %s was removed meanwhile: %w", id, errdefs.ErrAborted)
	}
	return o, err
}
