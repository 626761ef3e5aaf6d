package shim

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/containerd/errdefs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// eventClient is a subscriber that takes an event only when its channel is read.
type eventClient struct {
	grpc.ServerStream
	ctx    context.Context
	events chan int64
	ended  chan error
}

func (c *eventClient) Context() context.Context   { return c.ctx }
func (*eventClient) SendHeader(metadata.MD) error { return nil }

func (c *eventClient) Send(event *runtimeapi.ContainerEventResponse) error {
	c.events <- event.GetCreatedAt()
	return nil
}

func TestSlowSubscriberIsDroppedAndDelaysNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Shim{}
		subscribe := func() *eventClient {
			c := &eventClient{ctx: t.Context(), events: make(chan int64), ended: make(chan error, 1)}
			go func() { c.ended <- s.GetContainerEvents(nil, c) }()
			synctest.Wait()
			return c
		}
		quick, slow := subscribe(), subscribe()
		for n := range int64(3 * eventBacklog) {
			s.events.publish(func() *runtimeapi.ContainerEventResponse { return &runtimeapi.ContainerEventResponse{CreatedAt: n} })
			if got := <-quick.events; got != n {
				t.Fatalf("got event %d, want %d", got, n)
			}
		}
		// The slow one gets what was kept for it, with no gap, and then learns that it was dropped.
		for n := int64(0); ; n++ {
			select {
			case got := <-slow.events:
				if got != n {
					t.Fatalf("got event %d, want %d", got, n)
				}
			case err := <-slow.ended:
				if !errdefs.IsResourceExhausted(err) || n < eventBacklog || n > eventBacklog+1 {
					t.Fatalf("the stream ended after %d events with %v", n, err)
				}
				return
			}
		}
	})
}
