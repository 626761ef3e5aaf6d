package records

import (
	"errors"
	"maps"
	"slices"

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

	// These are by id.
	readable   calls.Map[string, T]
	unreadable calls.Map[string, error]
	unsaved    calls.Map[string, bool]
}

// OpenTable reads every record in a folder. It fails if a newer release wrote one, since only that can undo what it did.
func OpenTable[T proto.Message](dir string) (*Table[T], error) {
	store, err := Open[T](dir)
	if err != nil {
		return nil, err
	}
	t := &Table[T]{store: store}
	ids, err := store.IDs()
	for _, id := range ids {
		switch record, err := store.Load(id); {
		case err == nil:
			t.readable.Set(id, record)
		case errdefs.IsFailedPrecondition(err):
			return nil, err
		default:
			klog.ErrorS(err, "Cannot read a record", "id", id)
			t.unreadable.Set(id, err)
		}
	}
	return t, err
}

// Get returns nil when there is no readable record.
func (t *Table[T]) Get(id string) T { return t.readable.Get(id) }

// All returns the readable records by id.
func (t *Table[T]) All() map[string]T { return t.readable.Clone() }

// Problems says why each unreadable record is so.
func (t *Table[T]) Problems() map[string]error { return t.unreadable.Clone() }

// Put makes a record durable, and then visible.
func (t *Table[T]) Put(id string, record T) error {
	defer t.writing.Hold(id)()
	err := t.store.Save(id, record)
	if err == nil {
		t.show(id, record)
	}
	return err
}

// Keep is Put for a record of what has already happened. If the disk won't take it, it is visible
// all the same, and Flush saves it later.
func (t *Table[T]) Keep(id string, record T) { t.keep(id, record, t.store.Save) }

// KeepLazily is Keep for a record that need not survive a power cut.
func (t *Table[T]) KeepLazily(id string, record T) { t.keep(id, record, t.store.SaveLazily) }

func (t *Table[T]) keep(id string, record T, save func(string, T) error) {
	defer t.writing.Hold(id)()
	err := save(id, record)
	t.show(id, record)
	if err != nil {
		klog.ErrorS(err, "Cannot save a record; keeping it in memory until the disk takes it")
		t.unsaved.Set(id, true)
	}
}

func (t *Table[T]) show(id string, record T) {
	t.readable.Set(id, record)
	t.unreadable.Delete(id)
	t.unsaved.Delete(id)
}

// Flush tries again to save what Keep could not.
func (t *Table[T]) Flush() {
	for id := range t.unsaved.Clone() {
		unlock := t.writing.Hold(id)
		if t.unsaved.Get(id) {
			if err := t.store.Save(id, t.Get(id)); err == nil {
				t.unsaved.Delete(id)
			}
		}
		unlock()
	}
}

// Remove deletes a record, if there is one.
func (t *Table[T]) Remove(id string) error {
	defer t.writing.Hold(id)()
	err := t.store.Remove(id)
	if err == nil {
		t.readable.Delete(id)
		t.unreadable.Delete(id)
		t.unsaved.Delete(id)
	}
	return err
}

// IDs lists the records, readable or not.
func (t *Table[T]) IDs() []string {
	return slices.AppendSeq(slices.Collect(maps.Keys(t.All())), maps.Keys(t.Problems()))
}

// RemoveIf removes damaged records too.
func (t *Table[T]) RemoveIf(unwanted func(id string) bool) (err error) {
	for _, id := range t.IDs() {
		if unwanted(id) {
			err = errors.Join(err, t.Remove(id))
		}
	}
	return err
}
