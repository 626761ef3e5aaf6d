//go:build integration

package integration

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

const mebibyte = 1 << 20

// holdMemory is a script of three processes; dd keeps its buffer for as long as nobody reads the pipe.
func holdMemory(mebibytes int) string {
	return fmt.Sprintf("dd if=/dev/zero bs=%dM count=1 | sleep 86400; true", mebibytes)
}

func podWithCgroup(t *testing.T) *runtimeapi.PodSandboxConfig {
	config := testnode.PodConfig(t)
	config.Linux.CgroupParent = "/kubepods/burstable/pod" + config.GetMetadata().GetUid()
	return config
}

func statsOf(t *testing.T, id string) *runtimeapi.ContainerStats {
	t.Helper()
	resp, err := node.Runtime.ContainerStats(t.Context(), &runtimeapi.ContainerStatsRequest{ContainerId: id})
	testnode.Must(t, err)
	return resp.GetStats()
}

func podStatsOf(t *testing.T, id string) *runtimeapi.LinuxPodSandboxStats {
	t.Helper()
	resp, err := node.Runtime.PodSandboxStats(t.Context(), &runtimeapi.PodSandboxStatsRequest{PodSandboxId: id})
	testnode.Must(t, err)
	return resp.GetStats().GetLinux()
}

func between(what string, value *runtimeapi.UInt64Value, least, most uint64) error {
	if value == nil || value.GetValue() < least || value.GetValue() > most {
		return fmt.Errorf("%s is %v, want %d to %d", what, value, least, most)
	}
	return nil
}

func awaitLayer(t *testing.T, c *testnode.Container, mebibytes uint64) {
	t.Helper()
	testnode.Eventually(t, func() error {
		return between("the writable layer", statsOf(t, c.ID).GetWritableLayer().GetUsedBytes(), mebibytes*mebibyte, (mebibytes+1)*mebibyte)
	})
}

func TestStatsMatchKnownWork(t *testing.T) {
	t.Parallel()
	pod := node.RunPod(t, podWithCgroup(t))
	config := testnode.ContainerConfig("holder", holdMemory(100))
	config.Linux.Resources.MemoryLimitInBytes = 256 * mebibyte
	holder := pod.Start(t, config)
	writer := pod.Run(t, "writer", "exec sleep 86400")

	testnode.Eventually(t, func() error {
		memory := statsOf(t, holder.ID).GetMemory()
		return errors.Join(
			between("the working set", memory.GetWorkingSetBytes(), 100*mebibyte, 110*mebibyte),
			between("RSS", memory.GetRssBytes(), 100*mebibyte, 110*mebibyte),
			between("available memory", memory.GetAvailableBytes(), 146*mebibyte, 156*mebibyte),
			between("page faults", memory.GetPageFaults(), 50, 1e6))
	})
	// Page cache counts as usage, but not as working set. A host that reclaims memory drops the clean
	// pages at any time, and marks the dirty ones active, so each try writes the file anew.
	testnode.Eventually(t, func() error {
		writer.Exec(t, "dd if=/dev/zero of=/file bs=1M count=200")
		memory := statsOf(t, writer.ID).GetMemory()
		return errors.Join(
			between("the writer's usage", memory.GetUsageBytes(), 200*mebibyte, 230*mebibyte),
			between("the writer's working set", memory.GetWorkingSetBytes(), 1, 30*mebibyte),
			between("the pod's working set", podStatsOf(t, pod.ID).GetMemory().GetWorkingSetBytes(), 100*mebibyte, 140*mebibyte))
	})
	awaitLayer(t, writer, 200)
	testnode.Must(t, between("the writer's inodes", statsOf(t, writer.ID).GetWritableLayer().GetInodesUsed(), 2, 20))

	whole := podStatsOf(t, pod.ID)
	testnode.Must(t, between("the pod's processes", whole.GetProcess().GetProcessCount(), 4, 4))
	_, err := os.Stat("/sys/fs/cgroup/" + onCgroupV2("", "unified") + pod.Config.GetLinux().GetCgroupParent() + "/io.pressure")
	testnode.Equal(t, "the pod has pressure", whole.GetIo().GetPsi() != nil && whole.GetCpu().GetPsi() != nil, err == nil)

	// Counters are read during the call: what was freed a moment ago is gone.
	holder.Exec(t, "kill $(pgrep -x dd); while pgrep -x dd; do sleep 0.1; done")
	testnode.Must(t, between("the working set after a release", statsOf(t, holder.ID).GetMemory().GetWorkingSetBytes(), 0, 10*mebibyte))
}

// Not parallel: the burner must get its quota, which is small since other nodes may share the machine.
func TestCPURateOfATenthOfACore(t *testing.T) {
	pod := node.RunPod(t, podWithCgroup(t))
	config := testnode.ContainerConfig("burner", "while :; do :; done")
	config.Linux.Resources = &runtimeapi.LinuxContainerResources{CpuQuota: 10_000, CpuPeriod: 100_000, CpuShares: 10_000}
	burner := pod.Start(t, config)
	testnode.Eventually(t, func() error {
		before := statsOf(t, burner.ID).GetCpu()
		time.Sleep(1500 * time.Millisecond)
		after := statsOf(t, burner.ID).GetCpu()
		used := after.GetUsageCoreNanoSeconds().GetValue() - before.GetUsageCoreNanoSeconds().GetValue()
		return errors.Join(
			between("the total's growth", &runtimeapi.UInt64Value{Value: used * 1e9 / uint64(after.GetTimestamp()-before.GetTimestamp())}, 0.09e9, 0.11e9),
			between("the rate", after.GetUsageNanoCores(), 0.09e9, 0.11e9),
			between("the pod's rate", podStatsOf(t, pod.ID).GetCpu().GetUsageNanoCores(), 0.09e9, 0.11e9))
	})
	// The pod's cgroup remembers what a dead container used.
	used := statsOf(t, burner.ID).GetCpu().GetUsageCoreNanoSeconds().GetValue()
	burner.Stop(t, 0)
	testnode.Must(t, between("the pod's CPU time", podStatsOf(t, pod.ID).GetCpu().GetUsageCoreNanoSeconds(), used, used+30e9))
}

func TestPodNetworkCountsTenMegabytes(t *testing.T) {
	t.Parallel()
	pod := node.NewPod(t)
	sink := pod.Run(t, "sink", "sleep 86400 | nc -l -p 7000 >/dev/null")
	var conn net.Conn
	testnode.Eventually(t, func() (err error) {
		conn, err = net.Dial("tcp", pod.IP(t)+":7000")
		return err
	})
	defer conn.Close()
	_, err := conn.Write(make([]byte, 10e6))
	testnode.Must(t, err)
	testnode.Eventually(t, func() error {
		eth0 := podStatsOf(t, pod.ID).GetNetwork().GetDefaultInterface()
		return errors.Join(testnode.Is("the default interface", eth0.GetName(), "eth0"),
			between("bytes received", eth0.GetRxBytes(), 10e6, 12e6), between("bytes sent", eth0.GetTxBytes(), 1, 1e6))
	})

	// With no cgroup parent the pod is the sum of its containers, not all of Docker's.
	whole := podStatsOf(t, pod.ID)
	testnode.Equal(t, "the pod's container", whole.GetContainers()[0].GetAttributes().GetId(), sink.ID)
	testnode.Equal(t, "the pod's memory", whole.GetMemory().GetUsageBytes().GetValue(), whole.GetContainers()[0].GetMemory().GetUsageBytes().GetValue())
}

func TestEveryAttemptHasStats(t *testing.T) {
	t.Parallel()
	pod := node.RunPod(t, podWithCgroup(t))
	first := pod.Run(t, "app", "dd if=/dev/zero of=/file bs=1M count=3")
	first.Wait(t)
	config := testnode.ContainerConfig("app", testnode.Idle)
	config.Metadata.Attempt, config.LogPath, config.Labels = 1, "app/1.log", map[string]string{"attempt": pod.ID}
	second := pod.Start(t, config)
	created := pod.Create(t, testnode.ContainerConfig("later", "true"))
	awaitLayer(t, first, 3)

	list := func(filter *runtimeapi.ContainerStatsFilter) []*runtimeapi.ContainerStats {
		resp, err := node.Runtime.ListContainerStats(t.Context(), &runtimeapi.ListContainerStatsRequest{Filter: filter})
		testnode.Must(t, err)
		return resp.GetStats()
	}
	inPod := &runtimeapi.ContainerStatsFilter{PodSandboxId: pod.ID[:13]}
	stream, err := node.Runtime.StreamContainerStats(t.Context(), &runtimeapi.StreamContainerStatsRequest{Filter: inPod})
	testnode.Must(t, err)
	streamed := drainList(t, stream, (*runtimeapi.StreamContainerStatsResponse).GetContainerStats)
	for source, all := range map[string][]*runtimeapi.ContainerStats{"list": list(inPod), "stream": streamed, "pod": podStatsOf(t, pod.ID).GetContainers()} {
		attempts := map[string]uint32{}
		for _, s := range all {
			id, usage := s.GetAttributes().GetId(), s.GetMemory().GetUsageBytes()
			attempts[id] = s.GetAttributes().GetMetadata().GetAttempt()
			if usage == nil || (usage.GetValue() > 0) != (id == second.ID) || s.GetCpu().GetTimestamp() == 0 || s.GetWritableLayer().GetUsedBytes() == nil {
				t.Errorf("%s: got %v", source, s)
			}
		}
		testnode.Equal(t, source, fmt.Sprint(len(all), attempts), fmt.Sprint(3, map[string]uint32{first.ID: 0, second.ID: 1, created.ID: 0}))
	}
	testnode.Equal(t, "matches of a label", len(list(&runtimeapi.ContainerStatsFilter{LabelSelector: config.GetLabels()})), 1)
	testnode.Equal(t, "matches of a prefix", len(list(&runtimeapi.ContainerStatsFilter{Id: first.ID[:13]})), 1)
	testnode.Equal(t, "matches of an unknown id", len(list(&runtimeapi.ContainerStatsFilter{Id: "nonsense"})), 0)
	testnode.Contains(t, "crictl stats", testnode.Crictl(t, "stats", "-a", "--pod", pod.ID), first.ID[:13], second.ID[:13], "3.1")
	testnode.Contains(t, "crictl statsp", testnode.Crictl(t, "statsp", "--id", pod.ID), pod.ID[:13])
	testnode.Contains(t, "crictl metricsp", testnode.Crictl(t, "metricsp"), second.ID, "container_memory_working_set_bytes")

	// A stopped pod is still listed, with all its containers.
	pod.Stop(t)
	pods, err := node.Runtime.StreamPodSandboxStats(t.Context(), &runtimeapi.StreamPodSandboxStatsRequest{Filter: &runtimeapi.PodSandboxStatsFilter{Id: pod.ID}})
	testnode.Must(t, err)
	stopped := drainList(t, pods, (*runtimeapi.StreamPodSandboxStatsResponse).GetPodSandboxStats)
	testnode.Equal(t, "containers of the stopped pod", len(stopped[0].GetLinux().GetContainers()), 3)

	pod.Remove(t)
	_, err = node.Runtime.ContainerStats(t.Context(), &runtimeapi.ContainerStatsRequest{ContainerId: first.ID})
	testnode.WantCode(t, err, codes.NotFound)
	_, err = node.Runtime.PodSandboxStats(t.Context(), &runtimeapi.PodSandboxStatsRequest{PodSandboxId: pod.ID})
	testnode.WantCode(t, err, codes.NotFound)
	// The kubelet's probe for pod stats has no id.
	_, err = node.Runtime.PodSandboxStats(t.Context(), &runtimeapi.PodSandboxStatsRequest{})
	testnode.WantCode(t, err, codes.InvalidArgument)
}

func TestLayerHoldsOnlyWhatTheContainerWrote(t *testing.T) {
	t.Parallel()
	c := node.NewPod(t).Run(t, "app", testnode.Idle)
	c.Exec(t, "ln -s / /root-of-all; mkdir /mounted; dd if=/dev/zero of=/file bs=1M count=2; ln /file /twin; truncate -s 1G /sparse")
	_, upper, _ := strings.Cut(testnode.ReadFile(t, "/proc/"+c.PID(t)+"/mountinfo"), "upperdir=")
	upper, _, _ = strings.Cut(upper, ",")
	// A bind mount from the same disk, which the device number doesn't give away.
	other := t.TempDir()
	testnode.WriteFile(t, other+"/big", strings.Repeat("x", 8*mebibyte))
	testnode.Command(t, "mount", "--bind", other, upper+"/mounted")
	defer testnode.Command(t, "umount", "--lazy", upper+"/mounted")
	c.Exec(t, "dd if=/dev/zero of=/last bs=1M count=1")
	awaitLayer(t, c, 3)
}

func TestStatsUnderTheDaemonsOwnCgroupParent(t *testing.T) {
	t.Cleanup(func() { node.Shim.Restart(t) })
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{Config: map[string]any{"cgroup-parent": "/elsewhere"}})
	node.Shim.Restart(t)
	c := node.NewPod(t).Run(t, "holder", holdMemory(20))
	testnode.Eventually(t, func() error {
		return between("the working set", statsOf(t, c.ID).GetMemory().GetWorkingSetBytes(), 20*mebibyte, 30*mebibyte)
	})
}

func TestPollingLeavesDockerAlone(t *testing.T) {
	proxy := dockertest.NewProxy(t, new(dockertest.Injector), t.TempDir(), testnode.DockerSocket)
	endpoint := "--docker-endpoint=" + proxy.Endpoint()
	node.Shim.Use(t, endpoint)
	pod := node.RunPod(t, podWithCgroup(t))
	server := pod.Run(t, "server", "dd if=/dev/zero of=/file bs=1M count=1; "+testnode.Idle)
	awaitLayer(t, server, 1)
	job := pod.Run(t, "job", "dd if=/dev/zero of=/file bs=1M count=2")
	job.Wait(t)
	awaitLayer(t, job, 2)

	// Docker would now answer nothing about any container, and is never asked.
	proxy.ResetCounts()
	proxy.Inject(dockertest.Fault{Route: dockertest.ContainerSize, Do: dockertest.Hang})
	proxy.Inject(dockertest.Fault{Route: dockertest.ContainerInspect, Do: dockertest.Hang})
	var pollers sync.WaitGroup
	for range 20 {
		pollers.Go(func() {
			for range 50 {
				if err := pollEverything(t, server.ID, pod.ID); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	pollers.Wait()
	// The heartbeat and the mirror's relist go on by the clock.
	if n := proxy.Count() - proxy.Count(dockertest.Ping); n > 10 || proxy.Count(dockertest.ContainerSize, dockertest.Info, dockertest.Version) > 0 {
		t.Errorf("1,000 rounds of polling made these requests: %v", proxy.Counts())
	}
	proxy.Reset()

	// Yet a change from outside shows, and a layer's last size outlasts a restart.
	server.Exec(t, "dd if=/dev/zero of=/more bs=1M count=3")
	testnode.Docker(t, "kill", server.ID)
	server.Wait(t)
	awaitLayer(t, server, 4)
	node.Shim.Restart(t, endpoint)
	awaitLayer(t, server, 4)
	awaitLayer(t, job, 2)
	testnode.Equal(t, "requests for a size", proxy.Count(dockertest.ContainerSize), 0)

	// With no record, only Docker can size an exited container on the containerd store. It is asked
	// for one at a time and once for each, and no reply waits for it.
	node.Shim.Stop(t)
	testnode.Must(t, os.RemoveAll("/var/lib/dockshim/layers"))
	slowDisk := proxy.Inject(dockertest.Fault{Route: dockertest.ContainerSize, Do: dockertest.Hang})
	node.Shim.Start(t, endpoint)
	asked := 0
	if node.Setup == testnode.Containerd {
		asked = 1
		testnode.Eventually(t, func() error { return testnode.Is("requests for a size", proxy.Count(dockertest.ContainerSize), 1) })
	}
	for range 20 {
		testnode.Must(t, pollEverything(t, server.ID, pod.ID))
	}
	testnode.Equal(t, "requests for a size while one hangs", proxy.Count(dockertest.ContainerSize), asked)
	slowDisk.Lift()
	awaitLayer(t, server, 4)
	awaitLayer(t, job, 2)
	testnode.Equal(t, "requests for a size in all", proxy.Count(dockertest.ContainerSize), 2*asked)

	pod.Remove(t)
	testnode.Eventually(t, func() error {
		files := testnode.Command(t, "sh", "-c", fmt.Sprintf("ls -l /proc/%d/fd 2>&1; find /var/lib/dockshim", node.Shim.PID()))
		return testnode.Is("traces of the pod in\n"+files, strings.Contains(files, server.ID) || strings.Contains(files, pod.Config.GetMetadata().GetUid()), false)
	})
}

func pollEverything(t *testing.T, container, pod string) error {
	ctx := t.Context()
	return errors.Join(
		errorOf(node.Runtime.Version(ctx, &runtimeapi.VersionRequest{})),
		errorOf(node.Runtime.Status(ctx, &runtimeapi.StatusRequest{})),
		errorOf(node.Runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})),
		errorOf(node.Runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{})),
		errorOf(node.Runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: container})),
		errorOf(node.Runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: pod})),
		errorOf(node.Runtime.ListContainerStats(ctx, &runtimeapi.ListContainerStatsRequest{})),
		errorOf(node.Runtime.ListPodSandboxStats(ctx, &runtimeapi.ListPodSandboxStatsRequest{})),
		errorOf(node.Runtime.ListPodSandboxMetrics(ctx, &runtimeapi.ListPodSandboxMetricsRequest{})),
		errorOf(node.Images.ListImages(ctx, &runtimeapi.ListImagesRequest{})),
		errorOf(node.Images.ImageFsInfo(ctx, &runtimeapi.ImageFsInfoRequest{})))
}

func errorOf[R any](_ R, err error) error { return err }
