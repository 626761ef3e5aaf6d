package mirror

import (
	"github.com/docker/docker/api/types/events"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// On a busy node, Docker 20.10 may hear of an OOM kill only after the exit. It then sends the event, but never sets
// the container's flag. So the event is believed, and the container's record keeps the reason from then on.

func (m *Mirror) noteOOMKill(event events.Message) {
	if event.Action == events.ActionOOM && !m.Lacks(event.Actor.ID) {
		m.ooms.Set(event.Actor.ID, event.TimeNano)
	}
}

// correctReason is for a container whose exit no monitor saw.
func (m *Mirror) correctReason(o *translate.Object) *translate.Object {
	record := m.records.table.Get(o.ID)
	recorded := record.GetStartedAt() == o.StartedAt && record.GetReason() == translate.ReasonOOMKilled
	if o.Exited() && (recorded || m.ooms.Get(o.ID) > o.StartedAt) {
		return o.WithOOMKill()
	}
	return o
}
