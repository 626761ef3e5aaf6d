//go:build integration

package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	mebibyte = 1 << 20
	podCIDR  = "10.244.7.0/24"

	webHostPort, damagedHostPort, stoppedHostPort = 18080, 18081, 18082

	serve = "httpd -p 80 -h /var/www; " + testnode.Idle
)

// A workload is one of each kind of pod and container that a node may hold when dockshim is replaced.
type workload struct {
	web, host, sharedPID, stopped, damaged *testnode.Pod

	// These are in the web pod. The quitter exits while no dockshim runs.
	server, resized, exited, unstarted, quitter *testnode.Container
	// residents has a running container of each ready pod.
	residents map[*testnode.Pod]*testnode.Container
	// inStopped was running when its pod was stopped.
	inStopped *testnode.Container
}

func startWorkload(t *testing.T) *workload {
	_, err := node.Runtime.UpdateRuntimeConfig(t.Context(), &runtimeapi.UpdateRuntimeConfigRequest{
		RuntimeConfig: &runtimeapi.RuntimeConfig{NetworkConfig: &runtimeapi.NetworkConfig{PodCidr: podCIDR}},
	})
	testnode.Must(t, err)

	withHostPort := func(name string, port int32) *testnode.Pod {
		config := podConfig(t, name)
		config.PortMappings = []*runtimeapi.PortMapping{{ContainerPort: 80, HostPort: port}}
		return node.RunPod(t, config)
	}
	host, sharedPID := podConfig(t, "host"), podConfig(t, "shared-pid")
	host.Hostname, host.Linux.SecurityContext.NamespaceOptions.Network = "", runtimeapi.NamespaceMode_NODE
	sharedPID.Linux.SecurityContext.NamespaceOptions.Pid = runtimeapi.NamespaceMode_POD
	w := &workload{
		web: withHostPort("web", webHostPort), stopped: withHostPort("stopped", stoppedHostPort), damaged: withHostPort("damaged", damagedHostPort),
		host: node.RunPod(t, host), sharedPID: node.RunPod(t, sharedPID),
	}
	run := func(pod *testnode.Pod, name, script string) *testnode.Container {
		return pod.Start(t, containerConfig(pod, name, script))
	}

	w.exited = run(w.web, "server", "head -c 1000000 /dev/zero >/file; echo first attempt; exit 3")
	w.exited.Wait(t)
	second := containerConfig(w.web, "server", serve)
	second.Metadata.Attempt, second.LogPath = 1, "server/1.log"
	w.server = w.web.Start(t, second)
	w.resized = run(w.web, "resized", testnode.Idle)
	resize(t, w.resized, 96*mebibyte)
	w.unstarted = w.web.Create(t, containerConfig(w.web, "unstarted", "echo started late; "+surroundings))
	w.quitter = run(w.web, "quitter", "trap 'echo last words; exit 7' TERM; echo first words; sleep 86400 & wait")
	w.inStopped = run(w.stopped, "app", "echo until stopped; "+testnode.Idle)
	w.residents = map[*testnode.Pod]*testnode.Container{
		w.web: w.server, w.host: run(w.host, "app", testnode.Idle),
		w.sharedPID: run(w.sharedPID, "app", testnode.Idle), w.damaged: run(w.damaged, "app", serve),
	}
	for pod, c := range w.residents {
		c.Exec(t, "echo "+pod.ID+" >/dev/shm/note")
	}

	say(t, w.server, "before the first rotation")
	awaitLog(t, w.server.LogPath, "before the first rotation")
	rotateLog(t, w.server, ".1")
	say(t, w.server, "before the swap")
	awaitLog(t, w.server.LogPath, "before the swap")
	awaitLog(t, w.quitter.LogPath, "first words")
	awaitLog(t, w.inStopped.LogPath, "until stopped")
	w.stopped.Stop(t)
	return w
}

func (w *workload) pods() []*testnode.Pod {
	return []*testnode.Pod{w.web, w.host, w.sharedPID, w.stopped, w.damaged}
}

// podConfig describes a pod as the kubelet would.
func podConfig(t *testing.T, name string) *runtimeapi.PodSandboxConfig {
	config := testnode.PodConfig(t)
	uid := config.GetMetadata().GetUid()
	config.Metadata.Name, config.Metadata.Attempt, config.Hostname = name, 1, name
	config.Labels = map[string]string{"io.kubernetes.pod.name": name, "io.kubernetes.pod.namespace": "default", "io.kubernetes.pod.uid": uid}
	config.Annotations = map[string]string{"kubernetes.io/config.source": "api", "note": "two\nlines"}
	config.DnsConfig = &runtimeapi.DNSConfig{Servers: []string{"10.96.0.10"}, Searches: []string{name + ".cluster.local"}, Options: []string{"ndots:5"}}
	config.Linux.CgroupParent = "/kubepods/burstable/pod" + uid
	return config
}

// containerConfig describes a container of the pod as the kubelet would.
func containerConfig(pod *testnode.Pod, name, script string) *runtimeapi.ContainerConfig {
	config := testnode.ContainerConfig(name, script)
	config.Labels = map[string]string{"io.kubernetes.container.name": name, "io.kubernetes.pod.uid": pod.Config.GetMetadata().GetUid()}
	config.Annotations = map[string]string{"io.kubernetes.container.hash": "990c27a1"}
	config.Mounts = []*runtimeapi.Mount{{HostPath: "/etc/crictl.yaml", ContainerPath: "/config", Readonly: true}}
	config.Linux.Resources = &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 64 * mebibyte, CpuShares: 102, OomScoreAdj: 990}
	config.Linux.SecurityContext.RunAsUser = &runtimeapi.Int64Value{}
	config.Linux.SecurityContext.NamespaceOptions = pod.Config.GetLinux().GetSecurityContext().GetNamespaceOptions()
	return config
}

func resize(t *testing.T, c *testnode.Container, memory int64) {
	t.Helper()
	_, err := node.Runtime.UpdateContainerResources(t.Context(), &runtimeapi.UpdateContainerResourcesRequest{
		ContainerId: c.ID, Linux: &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: memory},
	})
	testnode.Must(t, err)
	wantMemoryLimit(t, c, memory)
}

func wantMemoryLimit(t *testing.T, c *testnode.Container, want int64) {
	t.Helper()
	testnode.Equal(t, "the limit in the status", c.Status(t).GetResources().GetLinux().GetMemoryLimitInBytes(), want)
	inKernel := c.Exec(t, "cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes")
	testnode.Equal(t, "the limit in the cgroup", inKernel, fmt.Sprint(want))
}

// say has a container print a line. It needs no dockshim.
func say(t *testing.T, c *testnode.Container, line string) {
	t.Helper()
	testnode.Docker(t, "exec", c.ID, "sh", "-c", "echo "+line+" >/proc/1/fd/1")
}

func rotateLog(t *testing.T, c *testnode.Container, suffix string) {
	t.Helper()
	testnode.Must(t, os.Rename(c.LogPath, c.LogPath+suffix))
	_, err := node.Runtime.ReopenContainerLog(t.Context(), &runtimeapi.ReopenContainerLogRequest{ContainerId: c.ID})
	testnode.Must(t, err)
}

// awaitLog waits until a CRI log file holds these lines of standard output, and nothing else.
func awaitLog(t *testing.T, path string, want ...string) {
	t.Helper()
	testnode.Within(t, settling, func() error {
		var got []string
		for record := range strings.Lines(testnode.ReadFile(t, path)) {
			_, line, _ := strings.Cut(strings.TrimSpace(record), " stdout F ")
			got = append(got, line)
		}
		return testnode.Is(path, fmt.Sprintf("%q", got), fmt.Sprintf("%q", want))
	})
}

// damageRecord cuts a sandbox's record short, as a power failure might.
func damageRecord(t *testing.T, pod *testnode.Pod) {
	path := filepath.Join(stateDir, "sandboxes", pod.ID)
	record := testnode.ReadFile(t, path)
	testnode.WriteFile(t, path, record[:len(record)/2])
}
