package calls

import (
	"maps"
	"slices"
	"sync"
)

// Map is a map that is safe for concurrent use. Its zero value is empty.
type Map[K comparable, V any] struct {
	mu    sync.RWMutex
	items map[K]V
}

// Get returns the zero value for a key that it lacks.
func (m *Map[K, V]) Get(key K) V {
	value, _ := m.Lookup(key)
	return value
}

// Lookup also reports whether it has the key.
func (m *Map[K, V]) Lookup(key K) (value V, found bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	value, found = m.items[key]
	return value, found
}

// Set adds or replaces a value.
func (m *Map[K, V]) Set(key K, value V) { m.Change(func(items map[K]V) { items[key] = value }) }

// Delete does nothing for a key that it lacks.
func (m *Map[K, V]) Delete(key K) { m.Change(func(items map[K]V) { delete(items, key) }) }

// Change makes several steps into one. They must not use m, or keep the items.
func (m *Map[K, V]) Change(steps func(items map[K]V)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.items == nil {
		m.items = map[K]V{}
	}
	steps(m.items)
}

// Values lists them, in no order.
func (m *Map[K, V]) Values() []V {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.AppendSeq(make([]V, 0, len(m.items)), maps.Values(m.items))
}

// Clone returns a copy that is the caller's own.
func (m *Map[K, V]) Clone() map[K]V {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return maps.Clone(m.items)
}
