//go:build integration

package integration

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// traces lists what the node still holds for the pod.
func (p *legacyPod) traces(t *testing.T) (found []string) {
	patterns := []string{legacyCheckpoints + "/" + p.ID, legacyCNICache + "/results/*" + p.ID + "*", "/run/netns/*" + p.ID[:12] + "*"}
	if p.ip != "" {
		patterns = append(patterns, "/var/lib/cni/networks/*/"+p.ip)
	}
	for _, pattern := range patterns {
		files, _ := filepath.Glob(pattern)
		found = append(found, files...)
	}
	for rule := range strings.Lines(testnode.Command(t, "iptables", "-t", "nat", "-S")) {
		if strings.Contains(rule, p.ID) && strings.Contains(rule, "dnat") || p.ip != "" && strings.Contains(rule, "--to-destination "+p.ip+":") {
			found = append(found, rule)
		}
	}
	return append(found, inDocker(t, p.Config)...)
}

func (p *legacyPod) wantGone(t *testing.T) {
	t.Helper()
	if left := p.traces(t); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
	if p.listed(t) != nil {
		t.Error("the sandbox is still listed")
	}
}

func (p *legacyPod) listed(t *testing.T) *runtimeapi.PodSandbox {
	list, err := node.Runtime.ListPodSandbox(t.Context(), &runtimeapi.ListPodSandboxRequest{})
	testnode.Must(t, err)
	for _, sandbox := range list.Items {
		if sandbox.Id == p.ID {
			return sandbox
		}
	}
	return nil
}

// beforeTakeover has dockshim away while prepare makes cri-dockerd's pods.
func beforeTakeover(t *testing.T, prepare func()) {
	node.Pull(t, testnode.Pause)
	node.Pull(t, testnode.Busybox)
	node.Shim.Stop(t)
	defer node.Shim.Start(t)
	prepare()
}

func TestTakeoverKeepsPodsAsTheyAre(t *testing.T) {
	var web, host *legacyPod
	var exited, running, created, onHost *legacyContainer
	beforeTakeover(t, func() {
		web, host = runLegacyPod(t, 18080), runLegacySandbox(t, "host", 0)
		exited = web.run(t, "app/0", "_1a2b3c4d")
		testnode.Docker(t, "wait", exited.ID)
		running = web.run(t, "app/1", "")
		created = web.create(t, "late/0", "")
		onHost = host.run(t, "agent/0", "")
	})
	pid := running.PID(t)

	for range 2 { // as taken over, and after one more restart
		for pod, mode := range map[*legacyPod]runtimeapi.NamespaceMode{web: runtimeapi.NamespaceMode_POD, host: runtimeapi.NamespaceMode_NODE} {
			got, listed, want := pod.Status(t), pod.listed(t), pod.Config
			identity := fmt.Sprint(runtimeapi.PodSandboxState_SANDBOX_READY, want.Metadata, want.Labels, want.Annotations)
			testnode.Equal(t, "the sandbox's status", fmt.Sprint(got.State, got.Metadata, got.Labels, got.Annotations), identity)
			testnode.Equal(t, "the listed sandbox", fmt.Sprint(listed.GetState(), listed.GetMetadata(), listed.GetLabels(), listed.GetAnnotations()), identity)
			testnode.Equal(t, "the network mode", got.GetLinux().GetNamespaces().GetOptions().GetNetwork(), mode)
			testnode.Equal(t, "the address", got.GetNetwork().GetIp(), pod.ip)
		}
		for c, state := range map[*legacyContainer]string{exited: "CONTAINER_EXITED 3", running: "CONTAINER_RUNNING 0", created: "CONTAINER_CREATED 0", onHost: "CONTAINER_RUNNING 0"} {
			got := c.Status(t)
			testnode.Equal(t, "the state", fmt.Sprint(got.State, got.ExitCode), state)
			testnode.Equal(t, "the status, beside cri-dockerd's", testnode.LastingStatus(got).String(), c.reported.String())
			testnode.Equal(t, "the image id", got.ImageId, node.Image(t, testnode.Busybox).GetId())
		}
		testnode.Equal(t, "the pod's containers", len(strings.Fields(testnode.Crictl(t, "ps", "-aq", "--pod", web.ID))), 3)
		node.Shim.Restart(t)
	}

	t.Run("logs", func(t *testing.T) {
		testnode.Equal(t, "the exited container's log", exited.Output(t), "first attempt")
		running.Exec(t, "echo after >/proc/1/fd/1")
		testnode.Eventually(t, func() error { return testnode.Is("the log", testnode.Crictl(t, "logs", running.ID), "before\nafter") })
		testnode.Must(t, created.TryStart(t))
		testnode.Eventually(t, func() error {
			return testnode.Is("the log of a container that dockshim started", testnode.Crictl(t, "logs", created.ID), "started late")
		})
		for _, c := range []*legacyContainer{running, created} {
			target, _ := os.Readlink(c.LogPath)
			testnode.Equal(t, "the link", target, testnode.Docker(t, "inspect", "-f", "{{.LogPath}}", c.ID))
		}
	})
	t.Run("a prune", func(t *testing.T) {
		before := exited.Status(t).String()
		node.Shim.Stop(t)
		testnode.Docker(t, "rm", exited.ID)
		node.Shim.Start(t)
		testnode.Equal(t, "the status", exited.Status(t).String(), before)
		testnode.Equal(t, "the log", exited.Output(t), "first attempt")
	})
	t.Run("records for the kubelet's cAdvisor", func(t *testing.T) {
		testnode.Eventually(t, testnode.RecordsMatchDocker)
		records, _ := listRecords(t)
		for _, id := range []string{web.ID, running.ID} {
			testnode.Equal(t, "the pod's name", records[id].GetLabels()["io.kubernetes.pod.name"], web.Config.GetMetadata().GetName())
		}
		testnode.Equal(t, "the container's name", records[running.ID].GetLabels()["io.kubernetes.container.name"], "app")
	})
	t.Run("streams", func(t *testing.T) {
		testnode.Equal(t, "an exec's output", testnode.Crictl(t, "exec", running.ID, "hostname"), web.Config.Hostname)
		testnode.Equal(t, "the forwarded page", httpGet(t, "http://"+transport("spdy").forward(t, web.Pod, 80)+"/page"), "served\n")
		testnode.Equal(t, "the page at the host port", httpGet(t, "http://"+testnode.Address+":18080/page"), "served\n")
	})
	t.Run("stats", func(t *testing.T) {
		reply, err := node.Runtime.PodSandboxStats(t.Context(), &runtimeapi.PodSandboxStatsRequest{PodSandboxId: web.ID})
		testnode.Must(t, err)
		if pod := reply.GetStats().GetLinux(); pod.GetMemory().GetUsageBytes().GetValue() == 0 || pod.GetNetwork().GetDefaultInterface().GetRxBytes().GetValue() == 0 {
			t.Errorf("the pod's stats lack memory or network: %v", pod)
		}
		testnode.Eventually(t, func() error {
			reply, err := node.Runtime.ContainerStats(t.Context(), &runtimeapi.ContainerStatsRequest{ContainerId: running.ID})
			if s := reply.GetStats(); s.GetCpu().GetUsageCoreNanoSeconds().GetValue() == 0 || s.GetWritableLayer().GetUsedBytes().GetValue() == 0 {
				return errors.Join(err, fmt.Errorf("the container's stats lack CPU or disk: %v", s))
			}
			return nil
		})
	})
	t.Run("resize", func(t *testing.T) {
		_, err := node.Runtime.UpdateContainerResources(t.Context(), &runtimeapi.UpdateContainerResourcesRequest{
			ContainerId: running.ID, Linux: &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 128 << 20},
		})
		testnode.Must(t, err)
		testnode.Equal(t, "the limit", cgroupValue(t, pid, onCgroupV2("memory.max", "memory.limit_in_bytes")), "134217728")
		got := running.Status(t).GetResources().GetLinux()
		testnode.Equal(t, "memory and shares in the status", fmt.Sprint(got.GetMemoryLimitInBytes(), got.GetCpuShares()), "134217728 10")
	})
	t.Run("replacement", func(t *testing.T) {
		const script = "hostname; cat /etc/hostname /etc/resolv.conf; readlink /proc/self/ns/net; readlink /proc/self/ns/ipc"
		for pod, sibling := range map[*legacyPod]*legacyContainer{web: running, host: onHost} {
			c := pod.Run(t, "new", script)
			testnode.Equal(t, "what a new container sees", c.Output(t), sibling.Exec(t, script))
			if stdout, _ := loggedOutput(t, c.LogPath); !strings.Contains(stdout, pod.recorded.ResolvConf) {
				t.Errorf("the new container's CRI log holds %q", stdout)
			}
		}
	})

	testnode.Equal(t, "the process", running.PID(t), pid)
	testnode.Contains(t, "what the node holds", strings.Join(web.traces(t), " "), "/retired/"+web.ip, "--dport 18080", legacyCheckpoints)
	exited.Remove(t)
	if _, err := os.Lstat(exited.LogPath); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a removed container's link is left dangling: %v", err)
	}
	for _, pod := range []*legacyPod{web, host} {
		pod.Remove(t)
		pod.wantGone(t)
	}
}

func TestTakeoverFreesWhatBrokenPodsHold(t *testing.T) {
	pods := map[string]*legacyPod{}
	beforeTakeover(t, func() {
		pods["pause killed"] = runLegacyPod(t, 18081)
		testnode.Docker(t, "kill", pods["pause killed"].ID)
		pods["pause removed"] = runLegacyPod(t, 18082)
		testnode.Docker(t, "rm", "-f", pods["pause removed"].ID)
		pods["never attached"] = runLegacySandbox(t, "web", 18083)
		pods["not in the CNI cache"] = runLegacySandbox(t, "web", 18084)
		pods["not in the CNI cache"].attach(t, []byte(testnode.CNIConfig), pods["not in the CNI cache"].cacheEntry(t, "retired"))
		pods["torn checkpoint"] = runLegacyPod(t, 18085)
		testnode.WriteFile(t, filepath.Join(legacyCheckpoints, pods["torn checkpoint"].ID), `{"version":"v1","na`)
	})
	for name, pod := range pods {
		t.Run(name, func(t *testing.T) {
			listed := pod.listed(t)
			if listed == nil {
				t.Fatal("the sandbox isn't listed, so the kubelet would never remove it")
			}
			testnode.Equal(t, "the name", listed.Metadata.Name, pod.Config.Metadata.Name)
			ready := name == "not in the CNI cache" || name == "torn checkpoint"
			testnode.Equal(t, "ready", listed.State == runtimeapi.PodSandboxState_SANDBOX_READY, ready)
			if ready {
				testnode.Equal(t, "the address", pod.IP(t), pod.ip)
			}
			pod.Remove(t)
			pod.wantGone(t)
		})
	}
	node.Shim.Restart(t)
	for _, pod := range pods {
		pod.wantGone(t)
	}
}
