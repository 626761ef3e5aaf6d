//go:build integration

package vm

import (
	"fmt"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const monitorsScope = "/system.slice/dockshim-monitors.scope"

// startCounter runs a container that logs one number after another. The function that it returns
// checks that the container and its monitor have lived on, and that no number is missing.
func startCounter(t *testing.T, pod *testnode.Pod) (wantUnharmed func()) {
	c := pod.Run(t, "counter", "trap 'echo $((i+=1)); exit 7' TERM; while :; do echo $((i+=1)); sleep 0.5; done")
	monitor := pod.Monitor(t)
	return func() {
		t.Helper()
		testnode.Equal(t, "the pod's monitor", pod.Monitor(t), monitor)
		want(t, "a command", c.Exec(t, "echo ran"), "ran")
		c.Stop(t, 60)
		testnode.Equal(t, "the counter's exit code", c.Status(t).GetExitCode(), 7)
		log := sh(t, "cut -d' ' -f4- "+c.LogPath)
		want(t, "its log", log, sh(t, fmt.Sprint("seq ", strings.Count(log, "\n")+1)))
	}
}

// testMonitor has a container fill the limit of its pod, which is where the kernel then looks for a victim.
func testMonitor(t *testing.T) {
	const slice = "kubepods-pod2.slice"
	sh(t, "systemctl start "+slice+"; systemctl set-property --runtime "+slice+" MemoryMax=64M MemorySwapMax=0")
	defer sh(t, "systemctl stop "+slice)
	testnode.Eventually(t, cri.Ready)
	podConfig := testnode.PodConfig(t)
	podConfig.Linux.CgroupParent = "/kubepods.slice/" + slice
	pod := cri.RunPod(t, podConfig)
	defer pod.Remove(t)
	wantUnharmed := startCounter(t, pod)
	monitor := fmt.Sprint(pod.Monitor(t))
	want(t, "the monitor's cgroup and OOM score", cgroupOf(monitor)+" "+read(t, "/proc", monitor, "oom_score_adj"), monitorsScope+" -999")

	config := testnode.ContainerConfig("hog", "exec tail /dev/zero")
	config.Linux.Resources = &runtimeapi.LinuxContainerResources{OomScoreAdj: 1000}
	hog := pod.Start(t, config).Wait(t)
	want(t, "the hog's end", fmt.Sprint(hog.GetExitCode(), " ", hog.GetReason()), "137 OOMKilled")
	wantUnharmed()
}
