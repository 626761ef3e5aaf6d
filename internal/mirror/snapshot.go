package mirror

import (
	"slices"
	"strings"

	"github.com/dockshim/dockshim/internal/translate"
)

// Snapshot is Docker's state at one moment. It is never changed, so reading it takes no lock.
// Each list is sorted by id.
type Snapshot struct {
	Sandboxes  []*translate.Object
	Containers []*translate.Object
	Images     []*translate.Image
}

// ContainersWithPrefix lists the containers whose ids start with prefix.
func (s *Snapshot) ContainersWithPrefix(prefix string) []*translate.Object {
	first, _ := position(s.Containers, prefix)
	end := first
	for end < len(s.Containers) && strings.HasPrefix(s.Containers[end].ID, prefix) {
		end++
	}
	return s.Containers[first:end:end]
}

// ContainersOf lists a sandbox's containers.
func (s *Snapshot) ContainersOf(sandboxID string) []*translate.Object {
	var members []*translate.Object
	for _, c := range s.Containers {
		if c.Container.GetSandboxId() == sandboxID {
			members = append(members, c)
		}
	}
	return members
}

// Object finds a sandbox or a container by its full id. It returns nil when there is none.
func (s *Snapshot) Object(id string) *translate.Object {
	for _, list := range [][]*translate.Object{s.Containers, s.Sandboxes} {
		if i, found := position(list, id); found {
			return list[i]
		}
	}
	return nil
}

// Image finds an image by its full id. It returns nil when there is none.
func (s *Snapshot) Image(id string) *translate.Image {
	if i := slices.IndexFunc(s.Images, func(image *translate.Image) bool { return image.ID == id }); i >= 0 {
		return s.Images[i]
	}
	return nil
}

func position(list []*translate.Object, id string) (int, bool) {
	return slices.BinarySearchFunc(list, id, func(o *translate.Object, id string) int { return strings.Compare(o.ID, id) })
}

// replaced returns a copy of list with o in the place of id, or without id when o is nil.
func replaced(list []*translate.Object, id string, o *translate.Object) []*translate.Object {
	i, found := position(list, id)
	before, after := list[:i], list[i:]
	if found {
		after = after[1:]
	}
	if o == nil {
		return slices.Concat(before, after)
	}
	return slices.Concat(before, []*translate.Object{o}, after)
}
