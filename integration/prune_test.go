//go:build integration

package integration

import (
	"fmt"
	"os"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// The kubelet runs a container again if it finds no status for it. So these must outlive Docker's copy.

func listedState(t *testing.T, id string) string {
	t.Helper()
	list, err := node.Runtime.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{Id: id}})
	testnode.Must(t, err)
	if len(list.GetContainers()) == 0 {
		return "not listed"
	}
	return list.GetContainers()[0].GetState().String()
}

func TestAFinishedContainerOutlivesAPrune(t *testing.T) {
	pod := node.NewPod(t)
	server, job := pod.Run(t, "server", testnode.Idle), pod.Run(t, "job", "dd if=/dev/zero of=/file bs=1M count=3 2>/dev/null; echo finished; exit 3")
	unstarted := pod.Create(t, testnode.ContainerConfig("unstarted", "true"))
	status := job.Wait(t)
	awaitLayer(t, job, 3)
	wantWhole := func(when string) {
		t.Helper()
		testnode.Equal(t, "the listing "+when, listedState(t, job.ID), "CONTAINER_EXITED")
		if now := job.Status(t); !proto.Equal(now, status) {
			t.Errorf("the status %s is %v, want %v", when, now, status)
		}
		testnode.Equal(t, "the log "+when, job.Output(t), "finished")
		awaitLayer(t, job, 3)
	}

	testnode.Docker(t, "system", "prune", "--all", "--force")
	// Docker's events come in order, so this shows that the prune has been noticed.
	testnode.Eventually(t, func() error {
		return testnode.Is("the container that never ran", listedState(t, unstarted.ID), "not listed")
	})
	testnode.Equal(t, "Docker's copy", testnode.Docker(t, "ps", "--all", "--quiet", "--filter", "id="+job.ID), "")
	wantWhole("after the prune")
	testnode.Equal(t, "the pod", pod.Status(t).GetState(), runtimeapi.PodSandboxState_SANDBOX_READY)
	testnode.Equal(t, "the running container", server.Exec(t, "echo alive"), "alive")
	node.Shim.Kill(t)
	node.Shim.Start(t)
	wantWhole("after a restart")

	testnode.WantCode(t, job.TryStart(t), codes.FailedPrecondition)
	job.Stop(t, 30)
	job.Remove(t)
	testnode.Equal(t, "the listing after the kubelet's removal", listedState(t, job.ID), "not listed")
	node.Shim.Restart(t)
	testnode.Equal(t, "the listing after one more restart", listedState(t, job.ID), "not listed")
}

func TestAPruneWhileDockshimIsDownLosesNoExit(t *testing.T) {
	pod := node.NewPod(t)
	earlier := pod.Run(t, "earlier", "echo finished")
	meanwhile := pod.Run(t, "meanwhile", "until [ -e /go ]; do sleep 0.1; done")
	forced := pod.Run(t, "forced", testnode.Idle)
	earlier.Wait(t)

	node.Shim.Kill(t)
	testnode.Must(t, os.WriteFile("/proc/"+meanwhile.PID(t)+"/root/go", nil, 0o644))
	testnode.Docker(t, "wait", meanwhile.ID)
	testnode.Docker(t, "container", "prune", "--force")
	testnode.Docker(t, "rm", "--force", forced.ID)
	node.Shim.Start(t)

	// The very first answers count.
	for c, want := range map[*testnode.Container]string{earlier: "0 Completed", meanwhile: "0 Completed", forced: "137 Error"} {
		status := c.Status(t)
		testnode.Equal(t, status.GetMetadata().GetName(), fmt.Sprint(status.GetState(), " ", status.GetExitCode(), " ", status.GetReason()), "CONTAINER_EXITED "+want)
	}
	testnode.Equal(t, "the log", earlier.Output(t), "finished")
}

func TestAContainerThatIsRemovedByForceKeepsItsLog(t *testing.T) {
	t.Parallel()
	c := node.NewPod(t).Run(t, "app", "echo last words; touch /ready; sleep 86400")
	c.Exec(t, "until [ -e /ready ]; do sleep 0.1; done")
	testnode.Docker(t, "rm", "--force", c.ID)
	testnode.Equal(t, "the exit code", c.Wait(t).GetExitCode(), 137)
	testnode.Equal(t, "the log", c.Output(t), "last words")
}
