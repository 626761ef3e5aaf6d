package calls

import (
	"slices"
	"strings"
)

// Keyed is a pointer to something that has an id.
type Keyed interface {
	comparable
	Key() string
}

// Sorted is a list in the order of its ids. It is never changed, so reading it takes no lock.
type Sorted[T Keyed] []T

// Get takes a full id. It returns nil when there is no such item.
func (s Sorted[T]) Get(id string) (item T) {
	if i, found := s.position(id); found {
		return s[i]
	}
	return item
}

// WithPrefix lists the items whose ids start with prefix.
func (s Sorted[T]) WithPrefix(prefix string) Sorted[T] {
	first, _ := s.position(prefix)
	end := first
	for end < len(s) && strings.HasPrefix(s[end].Key(), prefix) {
		end++
	}
	return s[first:end:end]
}

// Where returns a new list of the items that are wanted.
func (s Sorted[T]) Where(wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(s), func(item T) bool { return !wanted(item) })
}

// With returns a copy that has the item in the place of id, or lacks id if the item is nil.
func (s Sorted[T]) With(id string, item T) Sorted[T] {
	i, found := s.position(id)
	before, after := s[:i], s[i:]
	if found {
		after = after[1:]
	}
	if item == *new(T) {
		return slices.Concat(before, after)
	}
	return slices.Concat(before, Sorted[T]{item}, after)
}

func (s Sorted[T]) position(id string) (int, bool) {
	return slices.BinarySearchFunc(s, id, func(item T, id string) int { return strings.Compare(item.Key(), id) })
}
