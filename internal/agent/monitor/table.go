//go:build linux

package monitor

import (
	"maps"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// table is a map by id that is safe for concurrent use.
type table[V comparable] struct {
	mu      sync.Mutex
	entries map[string]V
}

func (t *table[V]) find(id string) (value V, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, found := t.entries[id]
	if !found {
		err = status.Errorf(codes.NotFound, "the pod's monitor knows no %s", id)
	}
	return value, err
}

// add refuses an id that is taken.
func (t *table[V]) add(id string, value V) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, taken := t.entries[id]; taken {
		return status.Errorf(codes.AlreadyExists, "the pod's monitor already has %s", id)
	}
	t.put(id, value)
	return nil
}

func (t *table[V]) replace(id string, value V) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.put(id, value)
}

func (t *table[V]) put(id string, value V) {
	if t.entries == nil {
		t.entries = map[string]V{}
	}
	t.entries[id] = value
}

// remove spares a later value that has taken the id.
func (t *table[V]) remove(id string, value V) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.entries[id] == value {
		delete(t.entries, id)
	}
}

func (t *table[V]) all() []V {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.entries))
}

func (t *table[V]) empty() bool { return len(t.all()) == 0 }

// isClosed is for a channel that is never sent on.
func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
