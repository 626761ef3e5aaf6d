//go:build integration

package upgrade

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// settling is how long background work may take, such as copying a log or measuring a layer.
const settling = 45 * time.Second

// surroundings prints what the containers of one pod share.
const surroundings = `hostname; cat /etc/hostname /etc/hosts /etc/resolv.conf /dev/shm/note
	readlink /proc/self/ns/net; readlink /proc/self/ns/ipc`

func TestUpgrade(t *testing.T) { forEachRelease(t, testUpgrade) }

// testUpgrade starts pods on a release, and has today's dockshim take them over.
func testUpgrade(t *testing.T, release Release) {
	startAfresh(t, release.programs())
	w := startWorkload(t)
	wantPage(t, webHostPort)
	usageBefore := w.awaitUsage(t)
	viewBefore, runsBefore := takeView(t).without(w.quitter.ID), runs(t, w.quitter.ID)

	install(t, today)
	node.Shim.Stop(t)
	say(t, w.server, "while no dockshim ran")
	testnode.Docker(t, "stop", "--time=60", w.quitter.ID)
	if testnode.Holders()[w.damaged.ID] == 0 { // Only a pause container lets a pod outlive its record.
		damageRecord(t, w.damaged)
	}
	node.Shim.Start(t)
	testnode.Command(t, "cmp", fmt.Sprint("/proc/", node.Shim.PID(), "/exe"), today+"/dockshim")

	// The very first answers count: the kubelet replaces a pod that looks wrong, however briefly.
	t.Run("statuses", func(t *testing.T) {
		takeView(t).without(w.quitter.ID).wantSameAs(t, viewBefore)
		quitter := w.quitter.Status(t)
		testnode.Equal(t, "the container that exited meanwhile", fmt.Sprint(quitter.GetState(), quitter.GetExitCode()), "CONTAINER_EXITED 7")
		testnode.Contains(t, "the runtime's status", testnode.Crictl(t, "info"), podCIDR)
	})
	t.Run("stats", func(t *testing.T) {
		delete(usageBefore, w.quitter.ID)
		testnode.Within(t, settling, func() error {
			now := takeUsage(t)
			delete(now, w.quitter.ID)
			return usageContinues(now, usageBefore)
		})
	})
	t.Run("logs", w.wantLogsToGoOn)
	t.Run("a second start", func(t *testing.T) {
		// This one reads what the first has stored.
		before := takeView(t)
		node.Shim.Kill(t)
		node.Shim.Start(t)
		takeView(t).wantSameAs(t, before)
	})
	t.Run("records for cAdvisor", func(t *testing.T) { testnode.Within(t, settling, testnode.RecordsMatchDocker) })
	t.Run("nothing restarted", func(t *testing.T) {
		testnode.Equal(t, "Docker's containers", runs(t, w.quitter.ID), runsBefore)
		wantPage(t, webHostPort)
		wantPage(t, damagedHostPort)
	})
	t.Run("resize", func(t *testing.T) {
		wantMemoryLimit(t, w.resized, 96*mebibyte)
		resize(t, w.resized, 128*mebibyte)
	})
	t.Run("new containers", w.wantNewContainersToJoin)
	t.Run("a prune", func(t *testing.T) {
		before := takeView(t)
		node.Shim.Kill(t)
		testnode.Docker(t, "rm", w.exited.ID, w.quitter.ID)
		node.Shim.Start(t)
		takeView(t).wantSameAs(t, before)
	})
	t.Run("removal", w.wantCleanRemoval)
}

// awaitUsage returns the stats once they have all that a later reading is compared with.
func (w *workload) awaitUsage(t *testing.T) (all map[string]usage) {
	testnode.Eventually(t, func() error {
		all = takeUsage(t)
		errs := []error{
			testnode.Is("the exited container's layer is measured", all[w.exited.ID].layer >= 1000000, true),
			testnode.Is("the web pod's traffic is counted", all[w.web.ID].received > 0, true),
		}
		for pod, c := range w.residents {
			for _, id := range []string{pod.ID, c.ID} {
				errs = append(errs, testnode.Is(id+" has CPU and memory", all[id].cpu > 0 && all[id].memory > 0, true))
			}
		}
		return errors.Join(errs...)
	})
	return all
}

func (w *workload) wantLogsToGoOn(t *testing.T) {
	say(t, w.server, "after the swap")
	awaitLog(t, w.server.LogPath, "before the swap", "while no dockshim ran", "after the swap")
	rotateLog(t, w.server, ".2")
	say(t, w.server, "after the second rotation")
	awaitLog(t, w.server.LogPath, "after the second rotation")
	awaitLog(t, w.server.LogPath+".1", "before the first rotation")
	awaitLog(t, w.server.LogPath+".2", "before the swap", "while no dockshim ran", "after the swap")
	awaitLog(t, w.exited.LogPath, "first attempt")
	awaitLog(t, w.quitter.LogPath, "first words", "last words")
	awaitLog(t, w.inStopped.LogPath, "until stopped")
}

func (w *workload) wantNewContainersToJoin(t *testing.T) {
	testnode.Must(t, w.unstarted.TryStart(t))
	testnode.Equal(t, "what a container created before the swap sees", w.unstarted.Output(t), "started late\n"+w.server.Exec(t, surroundings))

	for pod, resident := range w.residents {
		name := pod.Config.GetMetadata().GetName()
		c := pod.Start(t, containerConfig(pod, "newcomer", testnode.Idle))
		testnode.Equal(t, "what a new container sees in pod "+name, c.Exec(t, surroundings), resident.Exec(t, surroundings))
		const pidNamespace = "readlink /proc/self/ns/pid"
		testnode.Equal(t, "pod "+name+" shares its processes", c.Exec(t, pidNamespace) == resident.Exec(t, pidNamespace), pod == w.sharedPID)
		testnode.Contains(t, "the new container's cgroups", testnode.ReadFile(t, "/proc/"+c.PID(t)+"/cgroup"), pod.Config.GetLinux().GetCgroupParent()+"/")
	}
	if _, err := w.stopped.TryCreate(t, containerConfig(w.stopped, "newcomer", "true")); err == nil {
		t.Error("a container was created in a stopped pod")
	}
}

func (w *workload) wantCleanRemoval(t *testing.T) {
	// The kubelet makes a stopped pod's next attempt before it removes the last.
	config := proto.CloneOf(w.stopped.Config)
	config.Metadata.Attempt++
	successor := node.RunPod(t, config)
	next := containerConfig(successor, "app", serve)
	next.Metadata.Attempt, next.LogPath = 1, "app/1.log"
	successor.Start(t, next)
	w.stopped.Remove(t)
	wantPage(t, stoppedHostPort)

	wantNoLeaks(t, func() {
		w.server.Stop(t, 60)
		testnode.Equal(t, "the exit code of a container that was asked to stop", w.server.Wait(t).GetExitCode(), 0)
		w.exited.Remove(t)
		lease := testnode.CNILeaseDir + "/" + w.web.IP(t)
		testnode.ReadFile(t, lease)
		w.web.Stop(t)
		testnode.Equal(t, "the stopped pod", w.web.Status(t).GetState(), runtimeapi.PodSandboxState_SANDBOX_NOTREADY)
		if _, err := os.Stat(lease); !os.IsNotExist(err) {
			t.Errorf("the stopped pod still has its address: %v", err)
		}
		for _, pod := range append(w.pods(), successor) {
			pod.Remove(t)
		}
	})
	node.Shim.Restart(t)
	takeView(t).wantSameAs(t, view{})
}

func wantPage(t *testing.T, hostPort int) {
	t.Helper()
	testnode.Within(t, settling, func() error {
		page, err := httpGet(fmt.Sprintf("http://%s:%d/", testnode.Address, hostPort))
		return errors.Join(err, testnode.Is("the page", strings.TrimSpace(page), "hello"))
	})
}
