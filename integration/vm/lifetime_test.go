//go:build integration

package vm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// rebootMark tells the second boot from the first.
const rebootMark = "/var/lib/rebooted"

// The server says its last words when it is asked to stop, which shows whether the shutdown was orderly.
const server = `trap 'echo ended; exit 0' TERM; echo started; httpd -f -h /var/www & wait`

// testLifetime follows a node with pods on it: an earlier release's deb, today's, a reboot, and the removal.
// The guest runs this program again after the reboot.
func testLifetime(t *testing.T) {
	if _, err := os.Stat(rebootMark); err == nil {
		t.Run("AfterReboot", testAfterReboot)
		t.Run("Removal", testRemovalUnderPods)
		return
	}
	sh(t, "dpkg --install release/dockshim_*_amd64.deb; systemctl enable --now dockshim.socket dockshim")
	testnode.Eventually(t, cri.Ready)
	oldPod, oldDaemon := newPodInSlice(t, ""), mainPID(t, "dockshim")
	old := oldPod.Run(t, "web", server)
	before := old.PID(t)

	sh(t, "dpkg --install dockshim_*_amd64.deb")
	testnode.Eventually(t, cri.Ready)
	testnode.Equal(t, "whether dockshim has restarted", mainPID(t, "dockshim") != oldDaemon, true)
	want(t, "the earlier pod's process", old.PID(t), before)
	want(t, "a container that joins it", oldPod.Run(t, "later", testnode.Idle).Exec(t, "wget -qO- 127.0.0.1"), "hello")
	newPod := newPodInSlice(t, "")
	newPod.Run(t, "web", server)
	want(t, "the new pod's page", pageOf(t, newPod.IP(t)), "hello")
	want(t, "the pause containers", sh(t, "docker ps --quiet --no-trunc --filter name=k8s_POD_"), oldPod.ID)
	if !t.Failed() {
		t.Log("upgraded under a pod; rebooting")
		reboot(t)
	}
}

func reboot(t *testing.T) {
	testnode.WriteFile(t, rebootMark, "")
	// The guest would otherwise power off as soon as the shutdown ends this program.
	testnode.WriteFile(t, "/run/systemd/system/job.service.d/reboot.conf", "[Unit]\nSuccessAction=none\nFailureAction=none\n")
	sh(t, "systemctl daemon-reload; systemctl reboot")
	time.Sleep(testnode.Timeout)
	t.Fatal("the guest did not reboot")
}

func testAfterReboot(t *testing.T) {
	want(t, "dockshim, before any call,", sh(t, "systemctl is-system-running --wait >/dev/null || true; systemctl is-active dockshim"), "active")
	testnode.Eventually(t, cri.Ready)
	want(t, "what held the shutdown up", sh(t, "journalctl --boot=-1 --output=cat _PID=1 | { grep -i 'timed out' || true; }"), "")

	pods, err := cri.Runtime.ListPodSandbox(t.Context(), &runtimeapi.ListPodSandboxRequest{})
	testnode.Must(t, err)
	containers, err := cri.Runtime.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{})
	testnode.Must(t, err)
	testnode.Equal(t, "the pods and containers", [2]int{len(pods.GetItems()), len(containers.GetContainers())}, [2]int{2, 3})
	for _, c := range containers.GetContainers() {
		testnode.Equal(t, "a container's state", c.GetState(), runtimeapi.ContainerState_CONTAINER_EXITED)
		if c.GetMetadata().GetName() == "web" {
			testnode.Eventually(t, func() error {
				return testnode.Is("its log", sh(t, "crictl -r unix://"+testnode.Socket+" -t 2m logs "+c.GetId()), "started\nended")
			})
		}
	}
	for _, p := range pods.GetItems() {
		testnode.Equal(t, "a pod's state", p.GetState(), runtimeapi.PodSandboxState_SANDBOX_NOTREADY)
		pod := cri.ExistingPod(t, p.GetId(), nil)
		pod.Stop(t)
		pod.Remove(t)
		want(t, "what is left of it", sh(t, "find /run /var/lib/dockshim /var/lib/cni /sys/fs/cgroup -name '*"+pod.ID+"*'"), "")
	}
	leases, err := filepath.Glob(testnode.CNILeaseDir + "/[0-9]*")
	testnode.Must(t, err)
	want(t, "the addresses and containers that are left", strings.Join(leases, " ")+sh(t, "docker ps --all --quiet"), "")
	testnode.Eventually(t, testnode.RecordsMatchDocker)
}

func testRemovalUnderPods(t *testing.T) {
	pod := newPodInSlice(t, "")
	c := pod.Run(t, "web", server)
	ip, before := pod.IP(t), c.PID(t)
	testRemoval(t)
	want(t, "the pod's page", pageOf(t, ip), "hello")
	want(t, "docker exec", testnode.Docker(t, "exec", c.ID, "hostname"), pod.Config.GetHostname())

	sh(t, "dpkg --install dockshim_*_amd64.deb; systemctl start dockshim.socket")
	testnode.Eventually(t, cri.Ready)
	want(t, "the pod, with dockshim back,", pod.Status(t).GetState().String()+" "+c.PID(t), "SANDBOX_READY "+before)
}
