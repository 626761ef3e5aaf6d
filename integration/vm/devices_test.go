//go:build integration

package vm

import (
	"fmt"
	"os"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// openGPU prints whether the container may open the device that gpuruntime grants.
const openGPU = `[ -e /dev/gpu ] || mknod /dev/gpu c 10 237; (: </dev/gpu) 2>/dev/null && echo open || echo denied`

// addGPURuntime registers gpuruntime as the Docker runtime "gpu".
func addGPURuntime(t *testing.T) {
	entries := `"gpu": {"path": "/usr/local/bin/gpuruntime"}`
	if !dockerTakesAnnotations(t) { // Docker 20.10 must be told of the hook.
		entries += `, "dockshim": {"path": "/run/dockshim/hook/bin/runc"}`
	}
	testnode.WriteFile(t, "/etc/docker/daemon.json", `{"live-restore": true, "runtimes": {`+entries+`}}`)
	sh(t, "install gpuruntime /usr/local/bin; systemctl reload docker")
	testnode.Eventually(t, func() error {
		return testnode.Is("whether Docker has the runtime", strings.Contains(testnode.Docker(t, "info", "--format", "{{.Runtimes}}"), "gpu"), true)
	})
}

// kubeletResources are what a kubelet with default settings sends on cgroup v2.
func kubeletResources(memory int64) *runtimeapi.LinuxContainerResources {
	return &runtimeapi.LinuxContainerResources{
		CpuShares: 2, CpuPeriod: 100000, MemoryLimitInBytes: memory, OomScoreAdj: 999,
		HugepageLimits: []*runtimeapi.HugepageLimit{{PageSize: "2MB"}},
		Unified:        map[string]string{"memory.oom.group": "1", "memory.swap.max": "0", "memory.min": "0", "memory.low": "0"},
	}
}

func startWith(t *testing.T, pod *testnode.Pod, name string, resources *runtimeapi.LinuxContainerResources) *testnode.Container {
	t.Helper()
	config := testnode.ContainerConfig(name, testnode.Idle)
	config.Linux.Resources = resources
	return pod.Start(t, config)
}

func resize(t *testing.T, c *testnode.Container, resources *runtimeapi.LinuxContainerResources) {
	t.Helper()
	_, err := cri.Runtime.UpdateContainerResources(t.Context(), &runtimeapi.UpdateContainerResourcesRequest{ContainerId: c.ID, Linux: resources})
	testnode.Must(t, err)
}

// scopeFile names a file of a container's cgroup.
func scopeFile(id, name string) string {
	return cgroupRoot + podSlice + "/docker-" + id + ".scope/" + name
}

func awaitFile(t *testing.T, id, name, value string) {
	t.Helper()
	testnode.Eventually(t, func() error { return testnode.Is(name, read(t, scopeFile(id, name)), value) })
}

func newPodInSlice(t *testing.T, handler string) *testnode.Pod {
	t.Helper()
	testnode.Eventually(t, cri.Ready)
	config := testnode.PodConfig(t)
	config.Linux.CgroupParent = podSlice
	pod, err := cri.TryRunPod(t, config, handler)
	testnode.Must(t, err)
	return pod
}

// testDevices checks that limits are applied without systemd rebuilding a scope's device filter, which
// it does whenever a property of the scope is set.
func testDevices(t *testing.T) {
	pod := newPodInSlice(t, "gpu")
	burstable := kubeletResources(0) // with LimitedSwap and memory QoS
	burstable.Unified["memory.swap.max"], burstable.Unified["memory.low"] = fmt.Sprint(8*mib), fmt.Sprint(16*mib)
	burstable.Unified["memory.high"] = fmt.Sprint(900 * mib)
	unlimited, limited := startWith(t, pod, "unlimited", kubeletResources(0)), startWith(t, pod, "limited", kubeletResources(64*mib))
	tuned := startWith(t, pod, "tuned", burstable)
	all := []*testnode.Container{unlimited, limited, tuned}
	memoryMax := map[*testnode.Container]string{unlimited: "max", limited: fmt.Sprint(64 * mib), tuned: "max"}

	wantOpen := func(when string) {
		t.Helper()
		for _, c := range all {
			want(t, when+", the device of "+c.Config.GetMetadata().GetName(), c.Exec(t, openGPU), "open")
		}
	}
	// Where systemd could not be told of a setting when the scope was made, dockshim restores it after a reload.
	restored := func(c *testnode.Container, file string) bool {
		return !dockerTakesAnnotations(t) && (file == "memory.oom.group" || c == tuned)
	}
	wantLimits := func(when string) {
		t.Helper()
		for _, late := range []bool{false, true} {
			for _, c := range all {
				what := when + ", in " + c.Config.GetMetadata().GetName() + ", "
				want(t, what+"memory.max", read(t, scopeFile(c.ID, "memory.max")), memoryMax[c])
				for file, value := range c.Config.GetLinux().GetResources().GetUnified() {
					if !restored(c, file) {
						want(t, what+file, read(t, scopeFile(c.ID, file)), value)
					} else if late {
						awaitFile(t, c.ID, file, value)
					}
				}
			}
		}
	}

	wantOpen("after the start")
	wantLimits("after the start")

	// The huge page limit is written last, so its return shows that dockshim has been over a container.
	for _, c := range all {
		testnode.Must(t, os.WriteFile(scopeFile(c.ID, "hugetlb.2MB.max"), []byte("max"), 0))
	}
	sh(t, "systemctl restart dockshim")
	for _, c := range all {
		awaitFile(t, c.ID, "hugetlb.2MB.max", "0")
	}
	wantOpen("after a restart of dockshim")

	// runc sets properties in an update, under any runtime. Docker alone shows what that costs.
	control := testnode.Docker(t, "run", "--detach", "--runtime=gpu", "--network=none", testnode.Busybox, "sleep", "86400")
	defer testnode.Docker(t, "rm", "--force", control)
	want(t, "the device of Docker's own container", testnode.Docker(t, "exec", control, "sh", "-c", openGPU), "open")
	testnode.Docker(t, "update", "--memory=80m", "--memory-swap=80m", control)
	afterUpdate := testnode.Docker(t, "exec", control, "sh", "-c", openGPU)
	t.Log("after docker update, the device is", afterUpdate)
	resize(t, limited, kubeletResources(80*mib))
	memoryMax[limited] = fmt.Sprint(80 * mib)
	want(t, "after a resize, the device", limited.Exec(t, openGPU), afterUpdate)
	wantLimits("after a resize")

	sh(t, "systemctl daemon-reload")
	wantLimits("after a reload")
	// systemd keeps each property that is set on a running unit in a file of its own. Through the hook, runc sets this one.
	if status(t).GetHolder().GetKind() == "pause" {
		want(t, "what dockshim told systemd", sh(t, `find /run/systemd/transient -path '*/docker-*' -name '*-MemoryLow.conf'`), "")
	}

	resize(t, unlimited, kubeletResources(96*mib))
	resize(t, limited, kubeletResources(-1))
	resize(t, tuned, &runtimeapi.LinuxContainerResources{CpusetCpus: "0"})
	memoryMax[unlimited], memoryMax[limited] = fmt.Sprint(96*mib), "max"
	wantLimits("after limits were added and lifted")
	sh(t, "systemctl daemon-reload")
	wantLimits("after another reload")
}

func dockerTakesAnnotations(t *testing.T) bool {
	if dockerAPI == "" {
		dockerAPI = testnode.Docker(t, "version", "--format", "{{.Server.APIVersion}}")
	}
	return dockerAPI >= "1.43"
}

var dockerAPI string
