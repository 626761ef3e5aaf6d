package shim

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/translate"
)

const (
	// eventBacklog holds all the events of a full node's pods ending at once.
	eventBacklog   = 1024
	maxSubscribers = 64
)

type subscription = chan *runtimeapi.ContainerEventResponse

// eventHub never waits for a subscriber: it closes the channel of one that falls behind.
type eventHub struct {
	mu          sync.Mutex
	subscribers map[subscription]bool
}

// GetContainerEvents sends the events from now on, in order for each container.
func (s *service) GetContainerEvents(_ *runtimeapi.GetEventsRequest, out grpc.ServerStreamingServer[runtimeapi.ContainerEventResponse]) error {
	events, err := s.events.subscribe()
	if err != nil {
		return err
	}
	defer s.events.unsubscribe(events)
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

// announceChange sends an event for each step between two states, as a short-lived container can
// start and exit between two inspects.
func (s *service) announceChange(before, after *translate.Object) {
	o := cmp.Or(after, before)
	send := func(kind runtimeapi.ContainerEventType) {
		s.announce(o.ID, cmp.Or(o.Container.GetSandboxId(), o.ID), kind)
	}
	if before == nil {
		send(runtimeapi.ContainerEventType_CONTAINER_CREATED_EVENT)
		before = &translate.Object{}
	}
	newRun := after != nil && after.StartedAt != before.StartedAt && (!before.Unconfirmed || !before.Running())
	if before.Running() && (newRun || after == nil || after.Exited()) {
		send(runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT)
	}
	// RunPodSandbox announces a sandbox's start itself, once it has a network.
	if newRun && after.Container != nil && after.Reason != translate.ReasonCannotRun {
		send(runtimeapi.ContainerEventType_CONTAINER_STARTED_EVENT)
	}
	if newRun && after.Exited() {
		send(runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT)
	}
	if after == nil {
		send(runtimeapi.ContainerEventType_CONTAINER_DELETED_EVENT)
	}
}

func (s *service) announce(id, sandboxID string, kind runtimeapi.ContainerEventType) {
	s.events.publish(func() *runtimeapi.ContainerEventResponse {
		snapshot := s.mirror.LastKnown()
		event := &runtimeapi.ContainerEventResponse{ContainerId: id, ContainerEventType: kind, CreatedAt: time.Now().UnixNano()}
		if p, found := s.podIn(snapshot, sandboxID); found {
			event.PodSandboxStatus = p.status()
		}
		event.ContainersStatuses = mapped(snapshot.ContainersOf(sandboxID), func(c *translate.Object) *runtimeapi.ContainerStatus {
			return translate.ContainerStatus(c, s.resourcesOf(c))
		})
		return event
	})
}

// publish builds the event only if someone listens.
func (h *eventHub) publish(build func() *runtimeapi.ContainerEventResponse) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.subscribers) == 0 {
		return
	}
	event := build()
	for events := range h.subscribers {
		select {
		case events <- event:
		default:
			close(events)
			delete(h.subscribers, events)
		}
	}
}

func (h *eventHub) subscribe() (subscription, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.subscribers) >= maxSubscribers {
		return nil, fmt.Errorf("there are already %d subscribers: %w", maxSubscribers, errdefs.ErrResourceExhausted)
	}
	if h.subscribers == nil {
		h.subscribers = map[subscription]bool{}
	}
	events := make(subscription, eventBacklog)
	h.subscribers[events] = true
	return events, nil
}

func (h *eventHub) unsubscribe(events subscription) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.subscribers, events)
}
