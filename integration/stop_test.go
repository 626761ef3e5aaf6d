//go:build integration

package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// runStubborn starts a container that logs each SIGTERM, and goes on.
func runStubborn(t *testing.T, runtime *testnode.CRI) *testnode.Container {
	t.Helper()
	c := runtime.NewPod(t).Run(t, "app", "trap 'echo signalled' TERM; touch /ready; while :; do sleep 86400 & wait; done")
	c.Exec(t, "until [ -e /ready ]; do sleep 0.1; done")
	return c
}

func signalsTo(t *testing.T, c *testnode.Container) int {
	return strings.Count(testnode.ReadFile(t, c.LogPath), "signalled")
}

func stopWithin(ctx context.Context, runtime *testnode.CRI, c *testnode.Container, seconds int64) error {
	_, err := runtime.Runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: c.ID, Timeout: seconds})
	return err
}

func TestStopsBehaveAsOnContainerd(t *testing.T) {
	for name, runtime := range map[string]*testnode.CRI{"dockshim": node.CRI, "containerd": testnode.StartPeer(t).CRI} {
		t.Run(name+", cancelled", func(t *testing.T) {
			t.Parallel()
			c := runStubborn(t, runtime)
			// The first call is cancelled as soon as its signal has come.
			ctx, cancel := context.WithCancel(t.Context())
			first := make(chan error)
			go func() { first <- stopWithin(ctx, runtime, c, 5) }()
			testnode.Eventually(t, func() error { return testnode.Is("signals", signalsTo(t, c), 1) })
			cancel()
			testnode.WantCode(t, <-first, codes.Canceled)

			// The second outlasts the first one's grace period, which must have ended with its call.
			ctx, cancel = context.WithTimeout(t.Context(), 6*time.Second)
			defer cancel()
			testnode.WantCode(t, stopWithin(ctx, runtime, c, 600), codes.DeadlineExceeded)
			testnode.Equal(t, "the state", c.Status(t).GetState(), runtimeapi.ContainerState_CONTAINER_RUNNING)

			c.Stop(t, 1)
			testnode.Equal(t, "the exit code", c.Status(t).GetExitCode(), 137)
			testnode.Equal(t, "signals", signalsTo(t, c), 1)
		})
		t.Run(name+", overlapping", func(t *testing.T) {
			t.Parallel()
			c := runStubborn(t, runtime)
			patient := make(chan error)
			for range 3 {
				go func() { patient <- stopWithin(t.Context(), runtime, c, 86400) }()
			}
			testnode.Eventually(t, func() error { return testnode.Is("whether it was signalled", signalsTo(t, c) > 0, true) })
			c.Stop(t, 1) // The nearest deadline ends all the calls.
			testnode.Must(t, errors.Join(<-patient, <-patient, <-patient))
			testnode.Equal(t, "the exit code", c.Status(t).GetExitCode(), 137)
			testnode.Equal(t, "signals", signalsTo(t, c), 1)
		})
	}
}

func TestAStoppingDockerdHonoursThePodsGracePeriod(t *testing.T) {
	// It needs longer than Docker's own ten seconds.
	config := testnode.ContainerConfig("app", "trap 'sleep 12; exit 0' TERM; touch /ready; sleep 86400 & wait")
	config.Annotations = map[string]string{"io.kubernetes.pod.terminationGracePeriod": "100"}
	c := node.NewPod(t).Start(t, config)
	c.Exec(t, "until [ -e /ready ]; do sleep 0.1; done")
	node.Dockerd.Restart(t)
	testnode.Eventually(t, node.Ready)
	status := c.Wait(t)
	testnode.Equal(t, "the exit", fmt.Sprint(status.GetExitCode(), " ", status.GetReason()), "0 Completed")
}
