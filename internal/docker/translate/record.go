package translate

import (
	"cmp"
	"strconv"

	"github.com/docker/docker/api/types/events"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "github.com/dockshim/dockshim/proto"
)

// Record returns what must be stored of a container for its status to outlive Docker's copy.
func (o *Object) Record() *pb.ContainerRecord {
	return &pb.ContainerRecord{
		Container: o.Container, State: o.Phase, StartedAt: o.StartedAt, FinishedAt: o.FinishedAt,
		ExitCode: o.ExitCode, Reason: o.Reason, Message: o.Message,
		Name: o.Name, Image: o.Image, Runtime: o.Runtime, CgroupParent: o.CgroupParent, StopSignal: o.StopSignal, Adopted: o.Adopted,
		Monitored: o.Monitored,
	}
}

// FromRecord undoes Record. It returns nil for no record.
func FromRecord(id string, r *pb.ContainerRecord) *Object {
	if r.GetContainer().GetMetadata() == nil {
		return nil
	}
	return &Object{ID: id, Container: r.Container, maps: encodeContainerMaps(r.Container), State: State{
		Phase: r.State, StartedAt: r.StartedAt, FinishedAt: r.FinishedAt, ExitCode: r.ExitCode, Reason: r.Reason, Message: r.Message,
		Name: r.Name, Image: r.Image, Runtime: r.Runtime, CgroupParent: r.CgroupParent, StopSignal: r.StopSignal, Adopted: r.Adopted,
		Monitored: r.Monitored,
	}}
}

// AfterLoss returns a copy as it stands once Docker no longer has it, or nil if it never ran.
// History is what Docker still remembers of its events, oldest first.
func (o Object) AfterLoss(history []events.Message, now int64) *Object {
	var created, oomKilled bool
	for _, event := range history {
		if event.TimeNano < o.StartedAt { // It is of an earlier run.
			continue
		}
		switch code, err := strconv.Atoi(event.Actor.Attributes["exitCode"]); {
		case event.Action == events.ActionCreate:
			created = true
		case event.Action == events.ActionStart && !o.Running():
			o.Phase, o.StartedAt, oomKilled = runtimeapi.ContainerState_CONTAINER_RUNNING, event.TimeNano, false
		case event.Action == events.ActionOOM:
			oomKilled = true
		case event.Action == events.ActionDie && err == nil && !o.Exited():
			o.Phase, o.FinishedAt = runtimeapi.ContainerState_CONTAINER_EXITED, event.TimeNano
			o.ExitCode, o.Reason = int32(code), exitReason(code, false)
		}
	}
	if o.NeverStarted() && created { // Docker remembers its whole life, and that has no start.
		return nil
	}
	o.Lost, o.Unconfirmed, o.Pid, o.StartedAt = true, false, 0, cmp.Or(o.StartedAt, o.CreatedAt())
	if !o.Exited() {
		return o.WithLostExit(now)
	} else if oomKilled { // That event may come before the exit's, or after it.
		return o.WithOOMKill()
	}
	return &o
}
