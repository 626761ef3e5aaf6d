//go:build integration

package integration

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	current "github.com/containernetworking/cni/pkg/types/100"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// What cri-dockerd leaves on a node, at its default paths.
const (
	legacyCheckpoints = "/var/lib/cri-dockerd/sandbox"
	legacyCNICache    = "/var/lib/cni/cache"
	legacyResolvConf  = "nameserver 10.96.0.10\nsearch default.svc.cluster.local"

	// retiredNetwork is no longer in the CNI folder, so only the config that made a pod can free it.
	retiredNetwork = `{"cniVersion": "1.0.0", "name": "retired", "plugins": [
		{"type": "bridge", "bridge": "cni9", "isGateway": true, "ipMasq": true, "ipam": {"type": "host-local", "subnet": "10.99.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}`
	legacyLoopback = `{"cniVersion": "0.2.0", "name": "cni-loopback", "plugins": [{"type": "loopback"}]}`
)

// A legacyPod is made with Docker and CNI directly, in the format of cri-dockerd.
type legacyPod struct {
	*testnode.Pod
	ip string
}

func legacyLabels(labels, annotations map[string]string, more ...string) (args []string) {
	for key, value := range labels {
		more = append(more, key+"="+value)
	}
	for key, value := range annotations {
		more = append(more, "annotation."+key+"="+value)
	}
	for _, label := range more {
		args = append(args, "--label", label)
	}
	return args
}

func legacyName(name string, pod *runtimeapi.PodSandboxMetadata, attempt uint32) string {
	return fmt.Sprintf("k8s_%s_%s_%s_%s_%d", name, pod.Name, pod.Namespace, pod.Uid, attempt)
}

// runLegacySandbox starts the pause container and writes the checkpoint. A hostPort of 0 means the host's network.
func runLegacySandbox(t *testing.T, hostPort int) *legacyPod {
	config := testnode.PodConfig(t)
	meta := config.Metadata
	meta.Attempt = 2
	config.Labels = map[string]string{"app": "web", "io.kubernetes.pod.name": meta.Name, "io.kubernetes.pod.namespace": meta.Namespace, "io.kubernetes.pod.uid": meta.Uid}
	config.Annotations = map[string]string{"kubernetes.io/config.source": "api", "note": "two\nlines"}
	config.Linux.CgroupParent = "/kubepods/burstable/pod" + meta.Uid
	config.DnsConfig = &runtimeapi.DNSConfig{Servers: []string{"10.96.0.10"}, Searches: []string{"default.svc.cluster.local"}}

	network, data := []string{"--network=none", "--hostname", config.Hostname}, fmt.Sprintf(`"port_mappings":[{"protocol":"tcp","container_port":80,"host_port":%d}]`, hostPort)
	if hostPort == 0 {
		config.Hostname, config.Linux.SecurityContext.NamespaceOptions.Network = "", runtimeapi.NamespaceMode_NODE
		network, data = []string{"--network=host"}, `"host_network":true`
	}
	id := testnode.Docker(t, slices.Concat(
		[]string{"run", "-d", "--name", legacyName("POD", meta, meta.Attempt), "--ipc=shareable", "--cpu-shares=2", "--cgroup-parent", config.Linux.CgroupParent}, network,
		legacyLabels(config.Labels, config.Annotations, "io.kubernetes.docker.type=podsandbox", "io.kubernetes.container.name=POD"), []string{testnode.Pause})...)
	testnode.WriteFile(t, testnode.Docker(t, "inspect", "-f", "{{.ResolvConfPath}}", id), legacyResolvConf+"\n")
	testnode.WriteFile(t, filepath.Join(legacyCheckpoints, id), fmt.Sprintf(`{"version":"v1","name":%q,"namespace":%q,"data":{%s},"checksum":1}`, meta.Name, meta.Namespace, data))
	return &legacyPod{Pod: node.ExistingPod(t, id, config)}
}

func runLegacyPod(t *testing.T, network string, hostPort int) *legacyPod {
	p := runLegacySandbox(t, hostPort)
	attachment := &libcni.RuntimeConf{
		ContainerID: p.ID, IfName: "eth0", NetNS: "/proc/" + testnode.Docker(t, "inspect", "-f", "{{.State.Pid}}", p.ID) + "/ns/net",
		Args: [][2]string{{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", "default"}, {"K8S_POD_NAME", p.Config.Metadata.Name}, {"K8S_POD_INFRA_CONTAINER_ID", p.ID}},
		CapabilityArgs: map[string]any{
			"ipRanges":     [][]map[string]string{{{"subnet": ""}}},
			"portMappings": []map[string]any{{"hostPort": hostPort, "containerPort": 80, "protocol": "tcp", "hostIP": ""}},
		},
	}
	for _, config := range []string{legacyLoopback, network} {
		list, err := libcni.NetworkConfFromBytes([]byte(config))
		testnode.Must(t, err)
		raw, err := libcni.NewCNIConfigWithCacheDir([]string{testnode.CNIBinDir}, legacyCNICache, nil).AddNetworkList(t.Context(), list, attachment)
		testnode.Must(t, err)
		if result, ok := raw.(*current.Result); ok {
			p.ip = result.IPs[0].Address.IP.String()
		}
	}
	return p
}

// create makes a container. The suffix is what cri-dockerd adds to a name that is taken.
func (p *legacyPod) create(t *testing.T, name string, attempt uint32, suffix, script string) *testnode.Container {
	config := testnode.ContainerConfig(name, script)
	config.Metadata.Attempt, config.LogPath = attempt, fmt.Sprintf("%s/%d.log", name, attempt)
	config.Labels = map[string]string{"io.kubernetes.container.name": name, "io.kubernetes.pod.uid": p.Config.Metadata.Uid}
	config.Annotations = map[string]string{"io.kubernetes.container.hash": "990c27a1", "io.kubernetes.container.ports": `[{"containerPort":80}]`}
	c := p.ExistingContainer("", config)
	testnode.Must(t, os.MkdirAll(filepath.Dir(c.LogPath), 0o755))
	terminationLog := filepath.Join(t.TempDir(), "termination-log")
	testnode.WriteFile(t, terminationLog, "")
	config.Mounts = []*runtimeapi.Mount{{HostPath: terminationLog, ContainerPath: "/dev/termination-log"}}

	c.ID = testnode.Docker(t, slices.Concat(
		[]string{"create", "--name", legacyName(name, p.Config.Metadata, attempt) + suffix, "--network=container:" + p.ID, "--ipc=container:" + p.ID},
		[]string{"--log-driver=json-file", "--no-healthcheck", "--cgroup-parent", p.Config.Linux.CgroupParent, "--cpu-shares=10", "--memory=64m", "--memory-swap=64m"},
		[]string{"--mount", "type=bind,target=/dev/termination-log,source=" + terminationLog},
		legacyLabels(config.Labels, config.Annotations, "io.kubernetes.docker.type=container", "io.kubernetes.sandbox.id="+p.ID, "io.kubernetes.container.logpath="+c.LogPath),
		[]string{testnode.Docker(t, "image", "inspect", "-f", "{{.Id}}", testnode.Busybox)}, config.Command)...)
	return c
}

func (p *legacyPod) run(t *testing.T, name string, attempt uint32, suffix, script string) *testnode.Container {
	c := p.create(t, name, attempt, suffix, script)
	testnode.Docker(t, "start", c.ID)
	testnode.Must(t, os.Symlink(testnode.Docker(t, "inspect", "-f", "{{.LogPath}}", c.ID), c.LogPath))
	return c
}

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
	var exited, running, created, onHost *testnode.Container
	beforeTakeover(t, func() {
		web, host = runLegacyPod(t, retiredNetwork, 18080), runLegacySandbox(t, 0)
		exited = web.run(t, "app", 0, "_1a2b3c4d", "echo first attempt; exit 3")
		testnode.Docker(t, "wait", exited.ID)
		running = web.run(t, "app", 1, "", "echo served >/var/www/page; httpd -p 80 -h /var/www; echo before; "+testnode.Idle)
		created = web.create(t, "late", 0, "", "echo started late")
		onHost = host.run(t, "agent", 0, "", testnode.Idle)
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
		for c, state := range map[*testnode.Container]string{exited: "CONTAINER_EXITED 3", running: "CONTAINER_RUNNING 0", created: "CONTAINER_CREATED 0", onHost: "CONTAINER_RUNNING 0"} {
			got, want := c.Status(t), c.Config
			testnode.Equal(t, "the state", fmt.Sprint(got.State, got.ExitCode), state)
			testnode.Equal(t, "the container's status", fmt.Sprint(got.Metadata, got.Labels, got.Annotations, got.Mounts, got.LogPath), fmt.Sprint(want.Metadata, want.Labels, want.Annotations, want.Mounts, c.LogPath))
			testnode.Equal(t, "the image id", got.ImageId, node.Image(t, testnode.Busybox).GetId())
			testnode.Equal(t, "the image's name", got.GetImage().GetImage(), testnode.Busybox)
			testnode.Equal(t, "the image's reference", got.ImageRef, "docker-pullable://"+node.Image(t, testnode.Busybox).GetRepoDigests()[0])
		}
		testnode.Equal(t, "the pod's containers", len(strings.Fields(testnode.Crictl(t, "ps", "-aq", "--pod", web.ID))), 3)
		node.Shim.Restart(t)
	}

	t.Run("logs", func(t *testing.T) {
		testnode.Equal(t, "the exited container's log", exited.Output(t), "first attempt")
		running.Exec(t, "echo after >/proc/1/fd/1")
		testnode.Eventually(t, func() error { return testnode.Is("the log", testnode.Crictl(t, "logs", running.ID), "before\nafter") })
		if err := rotateLog(t, running); err == nil {
			t.Error("a linked log was reopened: the kubelet would compress all of Docker's file every ten seconds")
		}
		testnode.Must(t, created.TryStart(t))
		testnode.Equal(t, "the log of a container that dockshim started", created.Output(t), "started late")
		for _, c := range []*testnode.Container{running, created} {
			target, _ := os.Readlink(c.LogPath)
			testnode.Equal(t, "the link", target, testnode.Docker(t, "inspect", "-f", "{{.LogPath}}", c.ID))
		}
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
		for pod, sibling := range map[*legacyPod]*testnode.Container{web: running, host: onHost} {
			c := pod.Run(t, "new", script)
			testnode.Equal(t, "what a new container sees", c.Output(t), sibling.Exec(t, script))
			if stdout, _ := loggedOutput(t, c.LogPath); !strings.Contains(stdout, legacyResolvConf) {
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
		pods["pause killed"] = runLegacyPod(t, retiredNetwork, 18081)
		testnode.Docker(t, "kill", pods["pause killed"].ID)
		pods["pause removed"] = runLegacyPod(t, retiredNetwork, 18082)
		testnode.Docker(t, "rm", "-f", pods["pause removed"].ID)
		pods["never attached"] = runLegacySandbox(t, 18083)
		pods["not in the CNI cache"] = runLegacyPod(t, testnode.CNIConfig, 18084)
		testnode.Must(t, os.Remove(legacyCNICache+"/results/pods-"+pods["not in the CNI cache"].ID+"-eth0"))
		pods["torn checkpoint"] = runLegacyPod(t, retiredNetwork, 18085)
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
