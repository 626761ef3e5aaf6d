package image

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/docker/docker/api/types/events"

	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// others is what is known of Docker's other users, beyond the record.
type others struct {
	mu sync.Mutex
	// Events tell of what may be over before the next list, such as `docker run --rm`. These wait for a reconciliation.
	uses      map[string]string    // By image id.
	deletions map[string]time.Time // By image id.

	// histories and sourceless spare Docker repeated questions. Only a reconciliation uses them.
	histories  map[string][]string
	sourceless map[string]bool
}

// whyNotOurs says why the kubelet may not collect an image, or returns "".
func (s *Store) whyNotOurs(image *translate.Image) string {
	pulled := s.record.image(image.ID)
	if pulled == nil {
		return "dockshim did not pull it"
	} else if pulled.GetOtherUse() != "" {
		return pulled.GetOtherUse()
	}
	for _, name := range image.Names() {
		if !s.gaveName(image.ID, name) {
			return namedBySomeone(name)
		}
	}
	s.others.mu.Lock()
	defer s.others.mu.Unlock()
	return s.others.uses[image.ID]
}

func namedBySomeone(name string) string { return "someone has named it " + translate.ShortName(name) }

func usedByContainer(name string) string { return "container " + name + " was made from it" }

// gaveName reports whether an image has a name from a pull of ours, which may still be under way.
// A pull by tag gives a digest in the same repository too.
func (s *Store) gaveName(id, name string) bool {
	record := s.record.get()
	gives := func(pulled string) bool {
		return pulled == name || strings.HasPrefix(name, translate.Repository(pulled)+"@")
	}
	return slices.ContainsFunc(record.GetImages()[id].GetNames(), gives) || slices.ContainsFunc(record.GetPulls(), func(pull *pb.Pull) bool {
		return gives(pull.GetName()) && !slices.Contains(pull.GetNamesakes(), id)
	})
}

// isDockshims tells the containers of pods, and our own, from those of Docker's other users.
// A label alone proves nothing, since an image can supply it.
func isDockshims(name string, labels map[string]string) bool {
	marks := map[string]string{translate.TypeLabel: translate.NamePrefix, translate.TransientLabel: translate.TransientPrefix, translate.HoldLabel: translate.HoldPrefix}
	for label, prefix := range marks {
		if _, labelled := labels[label]; labelled && strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}

// noteOtherUse reports whether an event calls for a reconciliation.
func (s *Store) noteOtherUse(event events.Message) bool {
	id, name, at := event.Actor.ID, event.Actor.Attributes["name"], time.Unix(0, event.TimeNano)
	isOthers := event.Type == events.ContainerEventType && !isDockshims(name, event.Actor.Attributes)
	var use string
	switch {
	case isOthers && s.options.CollectAll && event.Action == events.ActionDestroy:
		return true
	case isOthers && event.Action == events.ActionCreate:
		if image := s.called(event.Actor.Attributes["image"]); image != nil {
			id, use = image.ID, usedByContainer(name)
		}
	case event.Type == events.ImageEventType && event.Action == events.ActionTag:
		if full, _ := translate.FullName(name); !s.gaveName(id, full) {
			use = namedBySomeone(full)
		}
	}

	pulled := s.record.image(id)
	s.others.mu.Lock()
	defer s.others.mu.Unlock()
	switch {
	case pulled == nil || pulled.GetPulledAt() > event.TimeNano:
	case event.Type == events.ImageEventType && event.Action == events.ActionDelete:
		s.others.deletions[id] = at
		return true
	case use != "" && pulled.GetOtherUse() == "":
		s.others.uses[id] = use
		return true
	}
	return use != "" && s.options.CollectAll
}
