package mirror

import (
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/translate"
)

// Snapshot is Docker's state at one moment. It is never changed, so reading it takes no lock.
// Each list is sorted by id.
type Snapshot struct {
	Sandboxes  []*translate.Object
	Containers []*translate.Object
	Images     []*translate.Image
}

// Sandbox finds a pause container by its id or a prefix of it.
func (s *Snapshot) Sandbox(prefix string) (*translate.Object, error) {
	return byPrefix("sandbox", s.Sandboxes, prefix)
}

// Container finds a container by its id or a prefix of it.
func (s *Snapshot) Container(prefix string) (*translate.Object, error) {
	return byPrefix("container", s.Containers, prefix)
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

func byPrefix(kind string, list []*translate.Object, prefix string) (*translate.Object, error) {
	i, _ := position(list, prefix)
	matches := func(i int) bool { return i < len(list) && strings.HasPrefix(list[i].ID, prefix) }
	switch {
	case prefix == "":
		return nil, fmt.Errorf("%s_id: required: %w", kind, errdefs.ErrInvalidArgument)
	case !matches(i):
		return nil, fmt.Errorf("%s %q: %w", kind, prefix, errdefs.ErrNotFound)
	case matches(i + 1):
		return nil, fmt.Errorf("%s_id: %q is the start of several ids: %w", kind, prefix, errdefs.ErrInvalidArgument)
	}
	return list[i], nil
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
