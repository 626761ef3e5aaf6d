//go:build integration

package vm

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	mib      = 1 << 20
	podSlice = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1.slice"
)

func testPods(t *testing.T) {
	testnode.Eventually(t, cri.Ready)
	runtimeConfig, err := cri.Runtime.RuntimeConfig(t.Context(), &runtimeapi.RuntimeConfigRequest{})
	testnode.Must(t, err)
	if linux := runtimeConfig.GetLinux(); linux == nil || linux.GetCgroupDriver() != runtimeapi.CgroupDriver_SYSTEMD {
		t.Errorf("the runtime's config is %v, want the systemd driver", runtimeConfig)
	}
	config := testnode.PodConfig(t)
	config.Linux.CgroupParent = "/kubepods/burstable/pod1"
	_, err = cri.TryRunPod(t, config, "")
	testnode.WantCode(t, err, codes.InvalidArgument, "cgroup_parent", "systemd")

	config.Linux.CgroupParent = podSlice
	pod := cri.RunPod(t, config)
	wantPID(t, pod.ID, pod.PID(t), "-998", map[string]string{"cpu.weight": "1"})

	t.Run("BestEffort", func(t *testing.T) {
		config := testnode.ContainerConfig("besteffort", testnode.Idle)
		config.Linux.Resources.OomScoreAdj = 1000
		wantProcess(t, pod.Start(t, config).ID, "1000", map[string]string{"cpu.weight": "1"})
	})
	t.Run("Limits", func(t *testing.T) { testLimits(t, pod) })
	// No kubelet sends these, and only systemd can keep them over a reload.
	t.Run("OtherSettings", func(t *testing.T) {
		files := map[string]string{"pids.max": "77", "cpu.max": "50000 100000", "cpuset.cpus": "0", "memory.oom.group": "1"}
		c := startWith(t, pod, "other", &runtimeapi.LinuxContainerResources{Unified: files})
		wantProcess(t, c.ID, "0", files)
		sh(t, "systemctl daemon-reload")
		awaitFile(t, c.ID, "memory.oom.group", "1")
		wantProcess(t, c.ID, "0", files)
	})
}

// wantProcess checks a container's cgroup, its OOM score, and some of that cgroup's files.
func wantProcess(t *testing.T, id, oomScore string, files map[string]string) {
	t.Helper()
	wantPID(t, id, testnode.Docker(t, "inspect", "--format", "{{.State.Pid}}", id), oomScore, files)
}

func wantPID(t *testing.T, id, pid, oomScore string, files map[string]string) {
	t.Helper()
	cgroup := podSlice + "/docker-" + id + ".scope"
	want(t, "the cgroup", cgroupOf(pid), cgroup)
	want(t, "the OOM score", read(t, "/proc", pid, "oom_score_adj"), oomScore)
	for file, value := range files {
		want(t, file, read(t, cgroupRoot, cgroup, file), value)
	}
}

func testLimits(t *testing.T, pod *testnode.Pod) {
	unified := map[string]string{
		"memory.oom.group": "1", "memory.swap.max": fmt.Sprint(32 * mib),
		"memory.min": fmt.Sprint(1 * mib), "memory.low": fmt.Sprint(2 * mib), "memory.high": fmt.Sprint(60 * mib),
	}
	config := testnode.ContainerConfig("limited", testnode.Idle)
	config.Linux.Resources = &runtimeapi.LinuxContainerResources{
		CpuShares: 1024, MemoryLimitInBytes: 64 * mib, OomScoreAdj: -997, Unified: unified,
		HugepageLimits: []*runtimeapi.HugepageLimit{{PageSize: "2MB", Limit: 4 * mib}},
	}
	c := pod.Start(t, config)
	files := maps.Clone(unified)
	files["memory.max"], files["hugetlb.2MB.max"] = fmt.Sprint(64*mib), fmt.Sprint(4*mib)
	annotations := dockerTakesAnnotations(t)
	check := func(when string) {
		t.Run(when, func(t *testing.T) {
			// Without annotations, dockshim has to restore these after a reload.
			for file := range unified {
				if !annotations && strings.HasSuffix(when, "reloaded") {
					awaitFile(t, c.ID, file, files[file])
				}
			}
			wantProcess(t, c.ID, "-997", files)
		})
	}

	check("started")
	sh(t, "systemctl daemon-reload")
	check("reloaded")
	resize(t, c, &runtimeapi.LinuxContainerResources{CpuPeriod: 100000, CpuQuota: 90000})
	files["cpu.max"] = "90000 100000"
	check("CPU updated")
	resize(t, c, &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 80 * mib, Unified: map[string]string{"memory.high": "max"}})
	files["memory.max"], files["memory.high"] = fmt.Sprint(80*mib), "max"
	check("memory updated")
	sh(t, "systemctl daemon-reload")
	check("updated and reloaded")

	// More than the limit, so some must go to swap, and the wait for that is pressure.
	c.Exec(t, "dd if=/dev/zero of=/dev/shm/a bs=1M count=40 && dd if=/dev/zero of=/dev/b bs=1M count=50")
	resp, err := cri.Runtime.ContainerStats(t.Context(), &runtimeapi.ContainerStatsRequest{ContainerId: c.ID})
	testnode.Must(t, err)
	stats := resp.GetStats()
	if used := stats.GetSwap().GetSwapUsageBytes().GetValue(); used < 8*mib || used+stats.GetSwap().GetSwapAvailableBytes().GetValue() != 32*mib {
		t.Errorf("swap is %v, want at least 8 MiB used of 32", stats.GetSwap())
	}
	if stats.GetMemory().GetPsi().GetSome().GetTotal() == 0 || stats.GetCpu().GetPsi().GetSome().GetTotal() == 0 || stats.GetIo().GetPsi() == nil {
		t.Errorf("pressure is missing from %v", stats)
	}
	podStats, err := cri.Runtime.PodSandboxStats(t.Context(), &runtimeapi.PodSandboxStatsRequest{PodSandboxId: pod.ID})
	testnode.Must(t, err)
	if memory := podStats.GetStats().GetLinux().GetMemory(); memory.GetUsageBytes().GetValue() < 40*mib || memory.GetPsi().GetSome().GetTotal() == 0 {
		t.Errorf("the pod's memory is %v", memory)
	}

	// With memory.oom.group, one process's excess ends them all.
	_, _ = c.TryExec(t, "dd if=/dev/zero of=/dev/null bs=200M count=1")
	want(t, "the reason", c.Wait(t).GetReason(), "OOMKilled")
}
