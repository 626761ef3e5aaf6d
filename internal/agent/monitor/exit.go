//go:build linux

package monitor

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/containerd/containerd/api/events"
	eventsapi "github.com/containerd/containerd/api/services/ttrpc/events/v1"
	"github.com/containerd/containerd/api/types"
	"github.com/containerd/ttrpc"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/dockshim/dockshim/internal/agent/control"
)

const (
	// repeatDelay is longer than Docker takes to act on an exit, even on a busy node.
	repeatDelay    = 3 * time.Second
	publishTimeout = 5 * time.Second
)

// follow sees a container from the exit of its first process until Docker has deleted it.
func (t *task) follow(exited <-chan exit, oomKilled func(exit) bool) {
	e := <-exited
	close(t.exited)
	killed := oomKilled(e)
	// 1. End its other processes. The kernel has done that if it had a PID namespace of its own.
	if len(t.cgroup.pids()) > 0 {
		_ = t.killThroughRuntime(unix.SIGKILL, true) // The deletion tries again.
	}
	// 2. Finish its log. The kubelet stops reading when it sees the exit.
	t.streams.finish()
	// 3. Save the exit, which is how dockshim learns of it. A start that is under way must be saved first.
	t.changing.Lock()
	t.saveExit(e, killed)
	t.changing.Unlock()
	// 4. Tell Docker, once it knows of the start.
	for !isClosed(t.started) && t.runtime.folder.Exists() {
		select {
		case <-t.started:
		case <-time.After(repeatDelay):
		}
	}
	t.first.end(e)
	if killed {
		t.runtime.publish("/tasks/oom", &events.TaskOOM{ContainerID: t.runtime.id})
	}
	if !t.runtime.announceExit(t.first, t.runtime.folder.Exists) {
		// The container has been removed without its task, as when containerd was away.
		_ = t.monitor.children.run(t.runtime.deleteByForce)
		t.forget()
	}
}

func (t *task) saveStart(at time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	status := control.Status{MonitorPID: os.Getpid(), PID: int(t.first.describe().GetPid()), StartedAt: at.UnixNano()}
	if t.runtime.inGVisor() {
		status.SandboxID = t.runtime.edits.PodID
	}
	if err := t.monitor.home.Statuses().Begin(t.runtime.id, status); err != nil {
		return fmt.Errorf("save the container's start: %w", err)
	}
	t.status = status
	return nil
}

// saveExit has nothing to say of a container whose program never ran.
func (t *task) saveExit(e exit, oomKilled bool) {
	t.mu.Lock()
	if t.status.PID != 0 {
		t.status.FinishedAt, t.status.ExitCode, t.status.OOMKilled = max(e.at.UnixNano(), t.status.StartedAt), e.code, oomKilled
	}
	t.mu.Unlock()
	t.saveAgain()
}

// saveAgain adds the status to its file, unless that is the last word there.
func (t *task) saveAgain() {
	t.mu.Lock()
	defer t.mu.Unlock()
	statuses := t.monitor.home.Statuses()
	if saved, _ := statuses.Load(t.runtime.id); t.status.PID != 0 && saved != t.status {
		_ = statuses.Add(t.runtime.id, t.status) // It fails only if the file is gone too, and dockshim then believes Docker.
	}
}

// announceExit repeats the news until Docker deletes the process, or it is no longer wanted.
// containerd keeps no event for a subscriber that is away.
func (r *runtime) announceExit(p *process, wanted func() bool) (deleted bool) {
	state := p.describe()
	event := &events.TaskExit{ContainerID: r.id, ID: r.id, Pid: state.GetPid(), ExitStatus: state.GetExitStatus(), ExitedAt: state.GetExitedAt()}
	if p.execID != "" {
		event.ID = p.execID
	}
	for !isClosed(p.deleted) {
		r.publish("/tasks/exit", event)
		select {
		case <-p.deleted:
		case <-time.After(repeatDelay):
			if !wanted() {
				return false
			}
		}
	}
	return true
}

// publish gives an event to containerd, if that is there.
func (r *runtime) publish(topic string, event proto.Message) {
	ctx, cancel := context.WithTimeout(context.Background(), publishTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", r.how.Events)
	if err != nil {
		return
	}
	client := ttrpc.NewClient(conn)
	defer client.Close()
	if payload, err := typed(event); err == nil {
		envelope := &types.Envelope{Timestamp: timestamppb.Now(), Namespace: r.how.Namespace, Topic: topic, Event: payload}
		_, _ = eventsapi.NewTTRPCEventsClient(client).Forward(ctx, &eventsapi.ForwardRequest{Envelope: envelope})
	}
}

// typed names a message's type as containerd does, without anypb's prefix.
func typed(message proto.Message) (*anypb.Any, error) {
	value, err := proto.Marshal(message)
	return &anypb.Any{TypeUrl: string(proto.MessageName(message)), Value: value}, err
}
