//go:build integration

package integration

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestBestEffortHasLeastSharesUnderItsParent(t *testing.T) {
	t.Parallel()
	config := testnode.PodConfig(t)
	parent := "/kubepods/besteffort/pod" + config.GetMetadata().GetUid()
	config.Linux.CgroupParent = parent
	pod := node.RunPod(t, config)
	c := pod.Run(t, "app", testnode.Idle)
	for id, pid := range map[string]string{pod.ID: pod.PID(t), c.ID: c.PID(t)} {
		testnode.Equal(t, "cgroup", cgroupOfProcess(t, pid, "cpu"), parent+"/"+id)
		testnode.Equal(t, "CPU shares", cgroupValue(t, pid, onCgroupV2("cpu.weight", "cpu.shares")), onCgroupV2("1", "2"))
	}
}

func TestLimitsAndUpdates(t *testing.T) {
	t.Parallel()
	type resources = runtimeapi.LinuxContainerResources
	pod := node.NewPod(t)
	config := testnode.ContainerConfig("app", testnode.Idle)
	config.Linux.Resources = &resources{
		MemoryLimitInBytes: 128 << 20, CpuPeriod: 100000, CpuQuota: 20000, CpuShares: 204, CpusetCpus: "0", OomScoreAdj: 900,
		// The kubelet names every page size, whether or not the node can limit it.
		HugepageLimits: []*runtimeapi.HugepageLimit{{PageSize: "2MB"}},
	}
	container := pod.Start(t, config)
	pid := container.PID(t)
	testnode.Equal(t, "OOM score", testnode.ReadFile(t, "/proc/"+pid+"/oom_score_adj"), "900\n")

	check := func(when string, memory, quota int64, cpus string) {
		t.Helper()
		want := fmt.Sprint(memory, quota, " ", cpus)
		testnode.Equal(t, "the cgroup "+when, strings.Join([]string{
			cgroupValue(t, pid, onCgroupV2("memory.max", "memory.limit_in_bytes")),
			strings.Fields(cgroupValue(t, pid, onCgroupV2("cpu.max", "cpu.cfs_quota_us")))[0],
			cgroupValue(t, pid, "cpuset.cpus"),
		}, " "), want)
		got := container.Status(t).GetResources().GetLinux()
		testnode.Equal(t, "the status "+when, fmt.Sprint(got.GetMemoryLimitInBytes(), got.GetCpuQuota(), " ", got.GetCpusetCpus()), want)
		testnode.Equal(t, "the shares "+when, got.GetCpuShares(), 204)
	}
	update := func(r *resources) {
		t.Helper()
		_, err := node.Runtime.UpdateContainerResources(t.Context(), &runtimeapi.UpdateContainerResourcesRequest{ContainerId: container.ID, Linux: r})
		testnode.Must(t, err)
	}
	check("at the start", 128<<20, 20000, "0")
	update(&resources{MemoryLimitInBytes: 512 << 20, CpuQuota: 80000})
	check("after a raise", 512<<20, 80000, "0")
	lastCPU := fmt.Sprint(runtime.NumCPU() - 1)
	update(&resources{CpusetCpus: lastCPU})
	check("after a new cpuset", 512<<20, 80000, lastCPU)
	update(&resources{MemoryLimitInBytes: 64 << 20})
	check("after a cut", 64<<20, 80000, lastCPU)
	testnode.Equal(t, "process", container.PID(t), pid)

	_, err := node.Runtime.UpdatePodSandboxResources(t.Context(),
		&runtimeapi.UpdatePodSandboxResourcesRequest{PodSandboxId: pod.ID, Resources: &resources{MemoryLimitInBytes: 77 << 20}})
	testnode.Must(t, err)
	testnode.Contains(t, "the pod's verbose status", testnode.Crictl(t, "inspectp", pod.ID), fmt.Sprint(77<<20))
}

// Each of these runs on containerd.
func TestResourcesAtTheKubeletsExtremes(t *testing.T) {
	t.Parallel()
	type resources = runtimeapi.LinuxContainerResources
	memoryFile, quotaFile := onCgroupV2("memory.max", "memory.limit_in_bytes"), onCgroupV2("cpu.max", "cpu.cfs_quota_us")
	sharesFile := onCgroupV2("cpu.weight", "cpu.shares")
	noMemoryLimit, noQuota := onCgroupV2("max", fmt.Sprint(math.MaxInt64&^(os.Getpagesize()-1))), onCgroupV2("max", "-1")
	pod := node.NewPod(t)
	for name, c := range map[string]struct {
		start, update *resources
		file, want    string
	}{
		"most-shares":    {&resources{CpuShares: 262144}, nil, sharesFile, onCgroupV2("10000", "262144")},
		"least-quota":    {&resources{CpuPeriod: 100000, CpuQuota: 1000}, nil, quotaFile, "1000"},
		"huge-quota":     {&resources{CpuPeriod: 1000000, CpuQuota: 1e12}, nil, quotaFile, "1000000000000"},
		"overflow-quota": {&resources{CpuPeriod: 100000, CpuQuota: -8446744073709551}, nil, quotaFile, noQuota},
		"no-period":      {&resources{CpuQuota: 50000}, nil, quotaFile, "50000"},
		"added-quota":    {&resources{CpuPeriod: 100000}, &resources{CpuPeriod: 100000, CpuQuota: 50000}, quotaFile, "50000"},
		"lifted-quota":   {&resources{CpuPeriod: 100000, CpuQuota: 50000}, &resources{CpuPeriod: 100000, CpuQuota: -1}, quotaFile, noQuota},
		"most-memory":    {&resources{MemoryLimitInBytes: math.MaxInt64}, nil, memoryFile, noMemoryLimit},
		"added-memory":   {&resources{}, &resources{MemoryLimitInBytes: 64 << 20}, memoryFile, "67108864"},
		"lifted-memory":  {&resources{MemoryLimitInBytes: 64 << 20}, &resources{MemoryLimitInBytes: -1}, memoryFile, noMemoryLimit},
		"huge-pages":     {&resources{HugepageLimits: []*runtimeapi.HugepageLimit{{PageSize: "2MB", Limit: 4 << 20}}}, nil, memoryFile, noMemoryLimit},
	} {
		t.Run(name, func(t *testing.T) {
			config := testnode.ContainerConfig(name, testnode.Idle)
			config.Linux.Resources = c.start
			container := pod.Start(t, config)
			if c.update != nil {
				_, err := node.Runtime.UpdateContainerResources(t.Context(), &runtimeapi.UpdateContainerResourcesRequest{ContainerId: container.ID, Linux: c.update})
				testnode.Must(t, err)
			}
			testnode.Equal(t, c.file, strings.Fields(cgroupValue(t, container.PID(t), c.file))[0], c.want)
		})
	}
}

func TestDevices(t *testing.T) {
	t.Parallel()
	// A device that Docker doesn't allow by itself, and that is harmless to open.
	const device = "/dev/loop-control"
	pod := node.NewPod(t)
	const script = "stat -c %t:%T /dev/gadget; true </dev/gadget && echo read; (true >/dev/gadget) 2>/dev/null && echo write"
	number := testnode.Command(t, "stat", "-c", "%t:%T", device)
	for permissions, want := range map[string]string{"r": "\nread", "rw": "\nread\nwrite"} {
		got := outputOf(t, pod, permissions, script, func(c *runtimeapi.ContainerConfig) {
			c.Devices = []*runtimeapi.Device{{HostPath: device, ContainerPath: "/dev/gadget", Permissions: permissions}}
		})
		testnode.Equal(t, "with permissions "+permissions, got, number+want)
	}
}

// lacksCDI is true where only Docker could inject a device, and it can't. Docker 28.2 is the first with CDI on by default.
func lacksCDI(t *testing.T) bool { return testnode.UsesPlain() && !node.Dockerd.HasAPI(t, "1.50") }

func TestCDIDevices(t *testing.T) {
	t.Parallel()
	pod := node.NewPod(t)
	config := testnode.ContainerConfig("known", "echo $GADGET; head -c 3 /dev/gadget | wc -c")
	config.CDIDevices = []*runtimeapi.CDIDevice{{Name: cdiDevice}}
	known, err := pod.TryCreate(t, config)
	if lacksCDI(t) {
		wantRefusal(t, err, "cdi", "restart docker")
		return
	}
	testnode.Must(t, err)
	testnode.Must(t, known.TryStart(t))
	testnode.Equal(t, "what the device brought", known.Output(t), "first\n3")

	config = testnode.ContainerConfig("unknown", "true")
	config.CDIDevices = []*runtimeapi.CDIDevice{{Name: "example.com/gadget=absent"}}
	_, err = pod.TryCreate(t, config)
	wantRefusal(t, err, "cdi_devices", "example.com/gadget=absent")
}
