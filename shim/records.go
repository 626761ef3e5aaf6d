package shim

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/state"
)

// records is a state.Store with a copy in memory, so that reads do no I/O. A record is never
// changed, only replaced.
type records[T proto.Message] struct {
	store *state.Store[T]

	mu         sync.RWMutex
	byID       map[string]T
	unreadable map[string]error
}

func openRecords[T proto.Message](dir string) (*records[T], error) {
	store, err := state.Open[T](dir)
	if err != nil {
		return nil, err
	}
	ids, err := store.IDs()
	if err != nil {
		return nil, err
	}
	r := &records[T]{store: store, byID: map[string]T{}, unreadable: map[string]error{}}
	for _, id := range ids {
		if record, err := store.Load(id); err == nil {
			r.byID[id] = record
		} else {
			klog.ErrorS(err, "Can't read a record", "id", id)
			r.unreadable[id] = err
		}
	}
	return r, nil
}

// get returns nil when there is no readable record.
func (r *records[T]) get(id string) T {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byID[id]
}

func (r *records[T]) all() map[string]T {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return maps.Clone(r.byID)
}

// problems says why each unreadable record is so.
func (r *records[T]) problems() map[string]error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return maps.Clone(r.unreadable)
}

// put makes a record durable, and then visible.
func (r *records[T]) put(id string, record T) error {
	if err := r.store.Save(id, record); err != nil {
		return err
	}
	r.remember(id, record)
	return nil
}

// remember makes a record visible without storing it.
func (r *records[T]) remember(id string, record T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byID[id] = record
	delete(r.unreadable, id)
}

func (r *records[T]) remove(id string) error {
	if err := r.store.Remove(id); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byID, id)
	delete(r.unreadable, id)
	return nil
}

// removeIf removes damaged records too, but none that a newer release wrote.
func (r *records[T]) removeIf(unwanted func(id string) bool) error {
	ids := slices.Collect(maps.Keys(r.all()))
	for id, problem := range r.problems() {
		if !errdefs.IsFailedPrecondition(problem) {
			ids = append(ids, id)
		}
	}
	var errs []error
	for _, id := range ids {
		if unwanted(id) {
			errs = append(errs, r.remove(id))
		}
	}
	return errors.Join(errs...)
}
