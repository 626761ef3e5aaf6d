//go:build integration

package vm

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const cgroupRoot = "/sys/fs/cgroup"

// awaitPlaced waits until both daemons run in a cgroup with the OOM score -999, and it has the memory limit.
func awaitPlaced(t *testing.T, cgroup, limit string) {
	t.Helper()
	testnode.Eventually(t, func() error {
		for _, unit := range []string{"docker", "containerd"} {
			pid := mainPID(t, unit)
			if score, _ := os.ReadFile("/proc/" + pid + "/oom_score_adj"); cgroupOf(pid) != cgroup || string(score) != "-999\n" {
				return fmt.Errorf("%s, PID %s, is in %q with score %q", unit, pid, cgroupOf(pid), score)
			}
		}
		if got, _ := os.ReadFile(cgroupRoot + cgroup + "/memory.max"); string(got) != limit+"\n" {
			return fmt.Errorf("memory.max is %q, want %s", got, limit)
		}
		return nil
	})
}

// wantReloadChangesNothing stops dockshim first, which would otherwise mend what the reload broke.
func wantReloadChangesNothing(t *testing.T, cgroup, limit string) {
	t.Helper()
	daemons := mainPID(t, "docker") + " " + mainPID(t, "containerd")
	sh(t, "systemctl stop dockshim.socket dockshim && systemctl daemon-reload")
	awaitPlaced(t, cgroup, limit)
	want(t, "the daemons", mainPID(t, "docker")+" "+mainPID(t, "containerd"), daemons)
	sh(t, "systemctl start dockshim")
}

func wantLoggedOnce(t *testing.T, text string) {
	t.Helper()
	log := sh(t, "journalctl --sync; journalctl -o cat _PID="+mainPID(t, "dockshim"))
	if n := strings.Count(log, text); n != 1 {
		t.Errorf("%q is logged %d times:\n%s", text, n, log)
	}
}

func testManagerOff(t *testing.T) {
	useFlags(t, "")
	testnode.Eventually(t, func() error {
		runtime := status(t).GetRuntime()
		if p := runtime.GetProcesses(); len(p) < 2 || p[0].GetOomScoreAdj() != -999 || runtime.GetUsage().GetWorkingSetBytes() == 0 {
			return fmt.Errorf("the runtime is %v", runtime)
		}
		want(t, "dockerd, found under socket activation,", strconv.Itoa(int(runtime.GetProcesses()[0].GetPid())), mainPID(t, "docker"))
		want(t, "the reported cgroup", runtime.GetCgroup(), "/system.slice/docker.service")
		return nil
	})
	want(t, "containerd's cgroup", cgroupOf(mainPID(t, "containerd")), "/system.slice/containerd.service")
}

func testManagerJoinsUnit(t *testing.T) {
	const cgroup, limit = "/system.slice/docker.service", "2147483648"
	useFlags(t, "--runtime-cgroups="+cgroup+" --runtime-cgroups-memory-limit=2Gi")
	awaitPlaced(t, cgroup, limit)
	wantLoggedOnce(t, "containerd is taken out of containerd.service")
	wantReloadChangesNothing(t, cgroup, limit)

	// Docker keeps its log, and its restart spares the others in its unit.
	sh(t, "dockshim doctor | grep '^OK *runtime cgroup'")
	containerd := mainPID(t, "containerd")
	sh(t, "systemctl restart docker")
	testnode.Contains(t, "the unit's log", sh(t, "journalctl --sync; journalctl -u docker -o cat _PID="+mainPID(t, "docker")), "API listen on")
	want(t, "containerd", mainPID(t, "containerd"), containerd)
	awaitPlaced(t, cgroup, limit)

	// A dropped limit gives way to what the unit had before: none, and then the operator's.
	useFlags(t, "--runtime-cgroups="+cgroup)
	awaitPlaced(t, cgroup, "max")
	wantReloadChangesNothing(t, cgroup, "max")
	sh(t, "systemctl set-property --runtime docker MemoryMax=3G")
	defer sh(t, "systemctl set-property --runtime docker MemoryMax=infinity")
	useFlags(t, "--runtime-cgroups="+cgroup+" --runtime-cgroups-memory-limit=2Gi")
	awaitPlaced(t, cgroup, limit)
	useFlags(t, "")
	awaitPlaced(t, cgroup, "3221225472")
	wantReloadChangesNothing(t, cgroup, "3221225472")
}

func testManagerMakesCgroup(t *testing.T) {
	const cgroup, limit = "/node/runtime", "1073741824"
	useFlags(t, "--runtime-cgroups="+cgroup+" --runtime-cgroups-memory-limit=1GiB")
	awaitPlaced(t, cgroup, limit)
	wantLoggedOnce(t, "behind systemd's back")
	wantReloadChangesNothing(t, cgroup, limit)
	useFlags(t, "--runtime-cgroups="+cgroup)
	awaitPlaced(t, cgroup, "max")
}

func testManagerMakesScope(t *testing.T) {
	const cgroup = "/podruntime.slice/dockshim-podruntime.scope"
	ram, err := strconv.ParseInt(sh(t, `awk '/^MemTotal/ { print $2 }' /proc/meminfo`), 10, 64)
	testnode.Must(t, err)
	limit := strconv.FormatInt(ram*1024*70/100&^4095, 10)
	pod := cri.NewPod(t)
	holder := pod.PID(t)
	pod.Run(t, "app", testnode.Idle)
	outside := testnode.Docker(t, "run", "--detach", "--network=none", testnode.Busybox, "sleep", "86400")
	shim, home := strconv.Itoa(testnode.ShimOf(t, outside)), cgroupOf(holder)

	useFlags(t, "--runtime-cgroups=/podruntime.slice --runtime-cgroups-memory-limit=70%")
	awaitPlaced(t, cgroup, limit)
	wantReloadChangesNothing(t, cgroup, limit)
	want(t, "the shim's cgroup", cgroupOf(shim), cgroup)
	want(t, "the holder's cgroup", cgroupOf(holder), home)
	want(t, "the monitor's cgroup", cgroupOf(strconv.Itoa(pod.Monitor(t))), monitorsScope)
	testnode.Docker(t, "rm", "--force", outside)
	want(t, "the scope", sh(t, "systemctl show --value -p Delegate -p TasksMax dockshim-podruntime.scope"), "yes\ninfinity")
	t.Log(sh(t, "dockshim status"))
	testnode.Contains(t, "the doctor's report", sh(t, "dockshim doctor"), "journalctl -u docker", "--runtime-cgroups=/system.slice/docker.service")
	want(t, "the value for the kubelet", status(t).GetRuntime().GetCgroup(), cgroup)
	pod.Remove(t)

	for _, event := range []struct{ unit, command string }{
		{"containerd", "systemctl restart containerd"},
		{"docker", "systemctl restart docker"},
		{"docker", "kill -KILL $(systemctl show --value -p MainPID docker)"}, // for Restart=always to mend
		// The scope ends with its last process, and must be made again.
		{"docker", `systemctl stop docker.socket docker containerd
			timeout 60 sh -c 'while systemctl -q is-active dockshim-podruntime.scope; do sleep 1; done'
			systemctl start docker`},
	} {
		old := mainPID(t, event.unit)
		sh(t, "systemctl reset-failed docker; "+event.command)
		testnode.Eventually(t, func() error {
			if cgroupOf(old) != "" {
				return fmt.Errorf("after %s, PID %s lives on", event.command, old)
			}
			return nil
		})
		awaitPlaced(t, cgroup, limit)
		testnode.Eventually(t, cri.Ready)
	}

	useFlags(t, "--runtime-cgroups="+cgroup)
	awaitPlaced(t, cgroup, "max")
}
