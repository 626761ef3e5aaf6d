//go:build integration

package integration

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// subscriber gathers the events of one stream, by container.
type subscriber struct {
	mu     sync.Mutex
	events map[string][]*runtimeapi.ContainerEventResponse
}

func subscribe(t *testing.T) *subscriber {
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	stream, err := node.Runtime.GetContainerEvents(ctx, &runtimeapi.GetEventsRequest{})
	testnode.Must(t, err)
	s := &subscriber{events: map[string][]*runtimeapi.ContainerEventResponse{}}
	go func() {
		for event, err := stream.Recv(); err == nil; event, err = stream.Recv() {
			s.mu.Lock()
			s.events[event.GetContainerId()] = append(s.events[event.GetContainerId()], event)
			s.mu.Unlock()
		}
	}()
	return s
}

func (s *subscriber) of(id string) []*runtimeapi.ContainerEventResponse {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.events[id]
}

func (s *subscriber) story(id string) string {
	var kinds []string
	for _, event := range s.of(id) {
		kinds = append(kinds, strings.Split(event.GetContainerEventType().String(), "_")[1])
	}
	return strings.Join(kinds, " ")
}

func TestEventsReachEverySubscriberInOrder(t *testing.T) {
	t.Parallel()
	subscribers := []*subscriber{subscribe(t), subscribe(t)}
	crictl := testnode.StartProcess(t, "crictl-events", exec.Command("crictl", "events"))
	defer crictl.Kill(t)
	pod := node.NewPod(t)
	// A stream has no way to say that it has begun, but to carry an event.
	var probes []string
	testnode.Eventually(t, func() error {
		probes = append(probes, pod.Create(t, testnode.ContainerConfig(fmt.Sprint("probe", len(probes)), "true")).ID)
		return testnode.Is("all are listening", slices.ContainsFunc(probes, func(id string) bool {
			return subscribers[0].story(id) != "" && subscribers[1].story(id) != "" && strings.Contains(crictl.Log(), id)
		}), true)
	})

	quick := pod.Run(t, "quick", "exit 3")
	killed := pod.Run(t, "killed", testnode.Idle)
	testnode.Docker(t, "kill", killed.ID)
	quick.Wait(t)
	killed.Wait(t)
	pod.Remove(t)

	for _, s := range subscribers {
		for _, c := range []*testnode.Container{quick, killed} {
			testnode.Eventually(t, func() error { return testnode.Is("the events", s.story(c.ID), "CREATED STARTED STOPPED DELETED") })
		}
		testnode.Eventually(t, func() error {
			return testnode.Is("the sandbox's events end well", strings.HasSuffix(s.story(pod.ID), "STOPPED DELETED"), true)
		})
		// The kubelet finds the pod by the sandbox's metadata, and reads the exit from the statuses.
		stopped := s.of(quick.ID)[2]
		testnode.Equal(t, "the pod's uid", stopped.GetPodSandboxStatus().GetMetadata().GetUid(), pod.Config.GetMetadata().GetUid())
		exitCode := int32(-1)
		for _, status := range stopped.GetContainersStatuses() {
			if status.GetId() == quick.ID {
				exitCode = status.GetExitCode()
			}
		}
		testnode.Equal(t, "the exit code", exitCode, 3)
		testnode.Equal(t, "time goes forward", stopped.GetCreatedAt() >= s.of(quick.ID)[0].GetCreatedAt() && stopped.GetCreatedAt() > 0, true)
	}
	testnode.Eventually(t, func() error {
		return testnode.Is("crictl shows the exit", strings.Contains(crictl.Log(), killed.ID) && strings.Contains(crictl.Log(), "CONTAINER_STOPPED_EVENT"), true)
	})
}
