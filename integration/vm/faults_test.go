//go:build integration

package vm

import (
	"context"
	"fmt"
	"os"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

// testInterruptedStarts needs a kernel that enforces the limits which Docker's API has no field for.
func testInterruptedStarts(t *testing.T) {
	proxy := dockertest.NewProxy(t, &dockertest.Injector{}, t.TempDir(), testnode.DockerSocket)
	useFlags(t, "--docker-endpoint="+proxy.Endpoint())
	t.Cleanup(func() { useFlags(t, "") })
	pod := newPodInSlice(t, "")

	// start returns once the fault has struck, while the call may still be waiting.
	start := func(ctx context.Context, config *runtimeapi.ContainerConfig, do dockertest.Action) (*testnode.Container, *dockertest.Injection, chan error) {
		c := pod.Create(t, config)
		fault, returned := proxy.Inject(dockertest.Fault{Route: dockertest.ContainerStart, Nth: 1, Do: do}), make(chan error, 1)
		go func() {
			_, err := cri.Runtime.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: c.ID})
			returned <- err
		}()
		testnode.Eventually(t, func() error {
			_, struck := fault.Struck()
			return testnode.Is("whether the fault has struck", struck, true)
		})
		return c, fault, returned
	}

	// No reply of Docker's tells of these starts, and the containers must get their limits all the same.
	for _, do := range []dockertest.Action{dockertest.Late, dockertest.LoseReply, dockertest.HoldReply} {
		config := testnode.ContainerConfig(string(do), testnode.Idle)
		config.Linux.Resources = kubeletResources(0)
		config.Linux.Resources.HugepageLimits[0].Limit = 4 * mib
		ctx, cancel := context.WithCancel(t.Context())
		c, fault, returned := start(ctx, config, do)
		switch do {
		case dockertest.Late:
			cancel()
		case dockertest.HoldReply:
			sh(t, "systemctl kill --signal=KILL dockshim")
		}
		// Once the monitor has told of a start, the call needs no reply from Docker.
		if err := <-returned; err == nil && do == dockertest.Late {
			t.Errorf("%s: the call succeeded", do)
		}
		cancel()
		fault.Lift()
		testnode.Eventually(t, func() error {
			limit, _ := os.ReadFile(scopeFile(c.ID, "hugetlb.2MB.max")) // missing until the limit is applied
			return testnode.Is(string(do)+": the huge page limit", string(limit), fmt.Sprintln(4*mib))
		})
		if do == dockertest.LoseReply {
			want(t, "the device, without the GPU's runtime,", c.Exec(t, openGPU), "denied")
		}
	}

	// This one exits as its limits are applied: its cgroup is still there, but systemd has forgotten its scope.
	testnode.Eventually(t, cri.Ready)
	config := testnode.ContainerConfig("quick", "true")
	config.Linux.Resources = kubeletResources(0)
	config.Linux.Resources.Unified["pids.max"] = "100"
	c, fault, returned := start(t.Context(), config, dockertest.HoldReply)
	testnode.Docker(t, "wait", c.ID)
	testnode.Eventually(t, func() error { return os.Mkdir(scopeFile(c.ID, ""), 0o755) })
	defer os.Remove(scopeFile(c.ID, ""))
	fault.Lift()
	testnode.Must(t, <-returned)
	want(t, "the reason", c.Wait(t).GetReason(), "Completed")
}
