package mirror

import (
	"slices"
	"strings"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Snapshot is Docker's containers at one moment, sorted by id. It is never changed, so reading it takes no lock.
type Snapshot []*translate.Object

// Object finds a container by its full id. It returns nil when there is none.
func (s Snapshot) Object(id string) *translate.Object {
	if i, found := s.position(id); found {
		return s[i]
	}
	return nil
}

// WithPrefix lists the containers whose ids start with prefix.
func (s Snapshot) WithPrefix(prefix string) Snapshot {
	first, _ := s.position(prefix)
	end := first
	for end < len(s) && strings.HasPrefix(s[end].ID, prefix) {
		end++
	}
	return s[first:end:end]
}

// Where returns a new list of the containers that are wanted.
func (s Snapshot) Where(wanted func(*translate.Object) bool) []*translate.Object {
	return slices.DeleteFunc(slices.Clone(s), func(o *translate.Object) bool { return !wanted(o) })
}

func (s Snapshot) position(id string) (int, bool) {
	return slices.BinarySearchFunc(s, id, func(o *translate.Object, id string) int { return strings.Compare(o.ID, id) })
}

// with returns a copy that has o in the place of id, or lacks id when o is nil.
func (s Snapshot) with(id string, o *translate.Object) Snapshot {
	i, found := s.position(id)
	before, after := s[:i], s[i:]
	if found {
		after = after[1:]
	}
	if o == nil {
		return slices.Concat(before, after)
	}
	return slices.Concat(before, Snapshot{o}, after)
}
