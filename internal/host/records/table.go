package records

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
)

// Table is a Store with a copy in memory, so that reads do no I/O. A record is never changed, only replaced.
type Table[T proto.Message] struct {
	store *Store[T]
	// writing orders each id's writes, so that Flush never saves an old record over a new one.
	writing calls.Locks

	mu         sync.RWMutex
	byID       map[string]T
	unreadable map[string]error
	unsaved    map[string]bool
}

// OpenTable reads every record in a folder. It fails if a newer release wrote one, since only that can undo what it did.
func OpenTable[T proto.Message](dir string) (*Table[T], error) {
	store, err := Open[T](dir)
	if err != nil {
		return nil, err
	}
	ids, err := store.IDs()
	if err != nil {
		return nil, err
	}
	t := &Table[T]{store: store, byID: map[string]T{}, unreadable: map[string]error{}, unsaved: map[string]bool{}}
	for _, id := range ids {
		switch record, err := store.Load(id); {
		case err == nil:
			t.byID[id] = record
		case errdefs.IsFailedPrecondition(err):
			return nil, err
		default:
			klog.ErrorS(err, "Cannot read a record", "id", id)
			t.unreadable[id] = err
		}
	}
	return t, nil
}

// Get returns nil when there is no readable record.
func (t *Table[T]) Get(id string) T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

// All returns the readable records by id.
func (t *Table[T]) All() map[string]T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return maps.Clone(t.byID)
}

// Problems says why each unreadable record is so.
func (t *Table[T]) Problems() map[string]error {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return maps.Clone(t.unreadable)
}

// Put makes a record durable, and then visible.
func (t *Table[T]) Put(id string, record T) error {
	return t.writing.Alone(id, func() error { return t.put(id, record) })
}

func (t *Table[T]) put(id string, record T) error {
	err := t.store.Save(id, record)
	if err == nil {
		t.show(id, record, true)
	}
	return err
}

// Keep is Put for a record of what has already happened. If the disk won't take it, it is visible
// all the same, and Flush saves it later.
func (t *Table[T]) Keep(id string, record T) { t.keep(id, record, t.store.Save) }

// KeepLazily is Keep for a record that need not survive a power cut.
func (t *Table[T]) KeepLazily(id string, record T) { t.keep(id, record, t.store.SaveLazily) }

func (t *Table[T]) keep(id string, record T, save func(string, T) error) {
	_ = t.writing.Alone(id, func() error {
		err := save(id, record)
		if err != nil {
			klog.ErrorS(err, "Cannot save a record; keeping it in memory until the disk takes it")
		}
		t.show(id, record, err == nil)
		return nil
	})
}

// Flush tries again to save what Keep could not.
func (t *Table[T]) Flush() {
	t.mu.RLock()
	ids := slices.Collect(maps.Keys(t.unsaved))
	t.mu.RUnlock()
	for _, id := range ids {
		_ = t.writing.Alone(id, func() error {
			if record := t.Get(id); record.ProtoReflect().IsValid() {
				return t.put(id, record)
			}
			return nil
		})
	}
}

func (t *Table[T]) show(id string, record T, saved bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byID[id] = record
	delete(t.unreadable, id)
	delete(t.unsaved, id)
	if !saved {
		t.unsaved[id] = true
	}
}

// Remove deletes a record, if there is one.
func (t *Table[T]) Remove(id string) error {
	return t.writing.Alone(id, func() error {
		if err := t.store.Remove(id); err != nil {
			return err
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.byID, id)
		delete(t.unreadable, id)
		delete(t.unsaved, id)
		return nil
	})
}

// RemoveIf removes damaged records too.
func (t *Table[T]) RemoveIf(unwanted func(id string) bool) error {
	var errs []error
	for _, id := range slices.AppendSeq(slices.Collect(maps.Keys(t.All())), maps.Keys(t.Problems())) {
		if unwanted(id) {
			errs = append(errs, t.Remove(id))
		}
	}
	return errors.Join(errs...)
}
