//go:build integration

package faults

import (
	"os"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// While its containerd is away, dockerd goes on saying that all containers run.
func TestAnExitThatDockerMissesIsNeverASuccess(t *testing.T) {
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{SeparateContainerd: true})
	r := newRig(t, direct)
	const job = `until [ -e /go ]; do sleep 0.1; done; exit 3`
	watched, stoppedAtOnce, killed, unwatched := newPod(t, job).run(t), newPod(t, job).run(t), newPod(t, job).run(t), newPod(t, job).run(t)
	pids := map[string]string{}
	for _, in := range []instance{watched, stoppedAtOnce, unwatched} {
		pids[in.containerID] = testnode.Docker(t, "inspect", "--format", "{{.State.Pid}}", in.containerID)
	}
	finish := func(in instance) {
		testnode.WriteFile(t, "/proc/"+pids[in.containerID]+"/root/go", "")
		testnode.Eventually(t, func() error {
			return testnode.Is("whether it has ended", os.IsNotExist(errorOf(os.Stat("/proc/"+pids[in.containerID]))), true)
		})
	}
	wantFailed := func(what string, in instance) {
		t.Helper()
		within(t, 8*time.Second, what+" has exited", containerIs(in.containerID, exited))
		if status := containerStatus(t, in.containerID); status.GetExitCode() == 0 || status.GetReason() == "Completed" {
			t.Errorf("%s is a success: %v", what, status)
		}
	}
	t.Cleanup(func() {
		node.Dockerd.StartContainerd(t)
		node.Dockerd.Restart(t)
		testnode.Eventually(t, node.Ready)
	})
	node.Dockerd.Containerd.Stop(t)

	finish(watched)
	finish(stoppedAtOnce)
	testnode.Must(t, stopContainer(t.Context(), stoppedAtOnce.containerID))
	wantFailed("the job that was stopped just after its end", stoppedAtOnce)
	wantFailed("the job", watched)

	// A stop, by hand or by the kubelet, has Docker 29 make up the code 0.
	byHand := make(chan error)
	go func() { byHand <- r.docker.ContainerKill(t.Context(), watched.containerID, "KILL") }()
	t.Log("the stop of a running job:", stopContainer(t.Context(), killed.containerID), "; the kill by hand:", <-byHand)
	wantFailed("the job that was stopped while it ran", killed)

	node.Shim.Kill(t)
	finish(unwatched)
	node.Shim.Start(t, r.flags...)
	for _, in := range []instance{watched, stoppedAtOnce, killed} {
		testnode.Must(t, containerIs(in.containerID, exited)())
		wantFailed("after a restart, a job", in)
	}
	wantFailed("the job that ended while dockshim was down", unwatched)
}

func TestAResizeNeedsNoRoomInTheStateFolder(t *testing.T) {
	for _, fault := range []diskFault{fullDisk, readOnlyDisk} {
		t.Run(fault.cause.Error(), func(t *testing.T) {
			r := prepareRig(t, direct)
			smallDisk(t, r.stateDir)
			r.start()
			in, resized := newPod(t, testnode.Idle).run(t), &runtimeapi.LinuxContainerResources{CpuShares: 777}
			wantResized := func() {
				testnode.Equal(t, "the shares", containerStatus(t, in.containerID).GetResources().GetLinux().GetCpuShares(), 777)
			}
			fault.during(t, r.stateDir, func() {
				testnode.Must(t, errorOf(node.Runtime.UpdatePodSandboxResources(t.Context(),
					&runtimeapi.UpdatePodSandboxResourcesRequest{PodSandboxId: in.sandboxID, Resources: resized})))
				testnode.Must(t, errorOf(node.Runtime.UpdateContainerResources(t.Context(),
					&runtimeapi.UpdateContainerResourcesRequest{ContainerId: in.containerID, Linux: resized})))
				wantResized()
			})
			testnode.Eventually(t, func() error { return errorOf(os.Stat(r.stateDir + "/resources/" + in.containerID)) })
			r.crash()
			wantResized()
		})
	}
}
