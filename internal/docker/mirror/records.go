package mirror

import (
	"cmp"
	"context"
	"time"

	"github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/proto"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// Docker's other users may remove any stopped container at any time, as `docker system prune` does. The kubelet
// runs a container again when its status goes missing. So from its start a container has a record of ours,
// which keeps it in the mirror until the kubelet removes it.

// recordTable is safe for concurrent use.
type recordTable struct {
	table    *records.Table[*pb.ContainerRecord]
	saving   calls.Locks             // By id, so that the note of a start never replaces its result.
	unwanted calls.Map[string, bool] // The ids that we were asked to remove, until their records are gone.
}

// object returns a container as its record has it, or nil if it has none.
func (r *recordTable) object(id string) *translate.Object {
	return translate.FromRecord(id, r.table.Get(id))
}

// save brings a container's record up to date.
func (r *recordTable) save(o *translate.Object) {
	if o.Container == nil || o.Unconfirmed {
		return
	}
	defer r.saving.Hold(o.ID)()
	switch record, old := o.Record(), r.table.Get(o.ID); {
	case o.NeverStarted() && old != nil, proto.Equal(record, old):
	case o.Exited():
		r.table.Keep(o.ID, record)
	default: // A power cut ends the container too, so its start need not wait for the disk.
		r.table.KeepLazily(o.ID, record)
	}
}

func (r *recordTable) forget(id string) {
	if err := r.table.Remove(id); err == nil { // Otherwise the next relist tries again.
		r.unwanted.Delete(id)
	}
}

// afterLoss returns what remains of a container that Docker doesn't have, or nil if nothing should.
func (m *Mirror) afterLoss(id string, known *translate.Object, timeout time.Duration) (*translate.Object, error) {
	if known == nil || !known.HasStatus() {
		known = cmp.Or(m.records.object(id), known)
	}
	status, monitored := m.loadStatus(id)
	switch {
	case m.records.unwanted.Get(id) || known == nil || known.Container == nil || known.NeverStarted() && m.records.table.Get(id) == nil:
		return nil, nil
	case monitored && !status.Ended(): // It is being killed.
		return known.WithStatus(status), nil
	case monitored:
		return known.WithStatus(status).AfterLoss(nil, 0), nil
	case known.Lost:
		return known, nil
	case known.Exited():
		return known.AfterLoss(nil, 0), nil
	}
	// It was removed before we saw it exit. Its events may still tell the exit code.
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	history, err := m.engine.ContainerHistory(ctx, id)
	remains := known.AfterLoss(history, time.Now().UnixNano())
	if err != nil {
		remains.Lost, remains.Unconfirmed = false, true
	} else if remains != nil {
		remains = m.exits.correctExit(remains)
	}
	return remains, err
}

// standIn describes a container that is new to the mirror, and that Docker doesn't answer for.
func (m *Mirror) standIn(id string, listed *container.Summary) *translate.Object {
	described, recorded := translate.FromSummary(*listed, m.unmarked), m.records.object(id)
	if status, monitored := m.loadStatus(id); monitored && recorded != nil {
		recorded = recorded.WithStatus(status)
	}
	switch {
	case recorded != nil && recorded.Exited() && recorded.Monitored:
		return recorded
	case recorded == nil || described != nil && described.Running():
		return described
	case recorded.Exited():
		return recorded
	case described == nil:
		recorded.Unconfirmed = true
		return recorded
	}
	return described
}
