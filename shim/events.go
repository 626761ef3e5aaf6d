package shim

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

const (
	// eventBacklog holds all the events of a full node's pods ending at once.
	eventBacklog   = 1024
	maxSubscribers = 64
)

type subscription = chan *runtimeapi.ContainerEventResponse

// eventHub never waits for a subscriber: it closes the channel of one that falls behind.
type eventHub struct{ subscribers calls.Map[subscription, bool] }

// GetContainerEvents sends the events from now on, in order for each container.
func (s *Shim) GetContainerEvents(_ *runtimeapi.GetEventsRequest, out grpc.ServerStreamingServer[runtimeapi.ContainerEventResponse]) error {
	h := &s.events
	events, err := h.subscribe()
	if err != nil {
		return err
	}
	defer h.subscribers.Delete(events)
	// The header tells a client that from here on it misses nothing.
	for err = out.SendHeader(nil); err == nil; {
		select {
		case <-out.Context().Done():
			return out.Context().Err()
		case event, open := <-events:
			if !open {
				return fmt.Errorf("dropped for falling %d events behind: %w", eventBacklog, errdefs.ErrResourceExhausted)
			}
			err = out.Send(event)
		}
	}
	return err
}

const (
	created = runtimeapi.ContainerEventType_CONTAINER_CREATED_EVENT
	started = runtimeapi.ContainerEventType_CONTAINER_STARTED_EVENT
	stopped = runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT
	deleted = runtimeapi.ContainerEventType_CONTAINER_DELETED_EVENT
)

// steps are the events between two states, in order.
type steps []runtimeapi.ContainerEventType

func (s steps) and(kind runtimeapi.ContainerEventType, happened bool) steps {
	if happened {
		return append(s, kind)
	}
	return s
}

// containerEvents may be several, as a short-lived container can start and exit between two inspects.
func containerEvents(before, after *container.Container) steps {
	was := cmp.Or(before, &container.Container{})
	newRun := after != nil && after.StartedAt != was.StartedAt && (!was.Unconfirmed || !was.Running())
	return steps{}.and(created, before == nil).
		and(stopped, was.Running() && (newRun || after == nil || after.Exited())).
		and(started, newRun && after.Reason != translate.ReasonCannotRun).
		and(stopped, newRun && after.Exited()).
		and(deleted, after == nil)
}

// podEvents has a sandbox start only once it has a network.
func podEvents(before, after *pod.Pod) steps {
	was, is := cmp.Or(before, &pod.Pod{}), cmp.Or(after, &pod.Pod{})
	ended := was.Holder.Running() && (!is.Holder.Running() || !was.Holder.Unconfirmed && was.Holder.StartedAt != is.Holder.StartedAt)
	return steps{}.and(created, before == nil).and(started, is.Ready() && !was.Ready()).and(stopped, ended).and(deleted, after == nil)
}

// announce takes the pod that id is, or is in. That is nil if the pod is gone.
func (s *Shim) announce(id string, p *pod.Pod, kinds steps) {
	for _, kind := range kinds {
		s.events.publish(func() *runtimeapi.ContainerEventResponse {
			event := &runtimeapi.ContainerEventResponse{ContainerId: id, ContainerEventType: kind, CreatedAt: time.Now().UnixNano()}
			if p == nil {
				return event
			}
			// The kubelet would run again a container that is left out, and passes over an event that has no statuses.
			if containers := s.containers.In(p.ID); !slices.ContainsFunc(containers, func(c *container.Container) bool { return !c.HasStatus() }) {
				event.PodSandboxStatus, event.ContainersStatuses = p.Status(), mapped(containers, (*container.Container).Status)
			}
			return event
		})
	}
}

// publish builds the event only if someone listens.
func (h *eventHub) publish(build func() *runtimeapi.ContainerEventResponse) {
	event := sync.OnceValue(build)
	h.subscribers.Change(func(subscribers map[subscription]bool) {
		for events := range subscribers {
			select {
			case events <- event():
			default:
				close(events)
				delete(subscribers, events)
			}
		}
	})
}

func (h *eventHub) subscribe() (events subscription, err error) {
	h.subscribers.Change(func(subscribers map[subscription]bool) {
		if len(subscribers) >= maxSubscribers {
			err = fmt.Errorf("there are already %d subscribers: %w", maxSubscribers, errdefs.ErrResourceExhausted)
			return
		}
		events = make(subscription, eventBacklog)
		subscribers[events] = true
	})
	return events, err
}
