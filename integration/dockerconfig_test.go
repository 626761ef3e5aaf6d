//go:build integration

package integration

import (
	"os"
	"strings"
	"syscall"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/proto"
)

func useDockerConfig(t *testing.T, config map[string]any) {
	t.Helper()
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{Config: config})
	node.Shim.Restart(t)
}

// NVIDIA's installer adds its runtime and removes it again with no more than a signal.
func TestAReloadOfDockerIsNoticed(t *testing.T) {
	useDockerConfig(t, nil)
	const file = "/etc/docker/daemon.json"
	original := testnode.ReadFile(t, file)
	reload := func(config, wantDefault string) {
		testnode.WriteFile(t, file, config)
		node.Dockerd.Signal(t, syscall.SIGHUP)
		testnode.Eventually(t, func() error {
			return testnode.Is("the default runtime", testnode.Docker(t, "info", "--format", "{{.DefaultRuntime}}"), wantDefault)
		})
	}
	runtimeOf := func(handler string) string {
		pod, err := node.TryRunPod(t, testnode.PodConfig(t), handler)
		testnode.Must(t, err)
		defer pod.Remove(t)
		id := pod.Run(t, "app", "true").ID
		if trace, _ := os.ReadFile(runtimeTrace); strings.Contains(string(trace), "start "+id) {
			return "gpu"
		}
		return "runc"
	}
	isOffered := func(want bool) {
		testnode.Eventually(t, func() error {
			return testnode.Is("whether Status offers gpu", strings.Contains(testnode.Crictl(t, "info"), `"name": "gpu"`), want)
		})
	}

	reload(`{"default-runtime": "gpu", "runtimes": {"gpu": {"path": "/opt/traced-runtime"}},`+original[1:], "gpu")
	testnode.Equal(t, "the runtime of the new class", runtimeOf("gpu"), "gpu")
	testnode.Equal(t, "the default runtime", runtimeOf(""), "gpu")
	isOffered(true)
	reload(`{"default-runtime": "runc", "runtimes": {},`+original[1:], "runc")
	testnode.Equal(t, "the default runtime after the clean-up", runtimeOf(""), "runc")
	isOffered(false)
}

func TestDockersDefaultsStayOutOfPods(t *testing.T) {
	for name, c := range map[string]struct {
		logOptions map[string]string
		wantMode   string
	}{
		"non-blocking":   {map[string]string{"mode": "non-blocking"}, "blocking"},
		"a small buffer": {map[string]string{"mode": "non-blocking", "max-buffer-size": "1k"}, "non-blocking"},
	} {
		t.Run(name, func(t *testing.T) {
			useDockerConfig(t, map[string]any{
				"no-new-privileges": true, "init": true, "default-ipc-mode": "private", "default-cgroupns-mode": onCgroupV2("host", "private"),
				"log-driver": "local", "log-opts": c.logOptions,
			})
			pod := node.NewPod(t)
			const script = "echo $$ $(grep NoNewPrivs /proc/self/status); readlink /proc/self/ns/cgroup"
			identity, cgroups, _ := strings.Cut(outputOf(t, pod, "plain", script, nil), "\n")
			testnode.Equal(t, "the process", identity, "1 NoNewPrivs: 0")
			hosts, err := os.Readlink("/proc/self/ns/cgroup")
			testnode.Must(t, err)
			testnode.Equal(t, "whether the cgroup namespace is the host's", cgroups == hosts, onCgroupV2("v2", "v1") == "v1")
			testnode.Contains(t, "the process that asks", outputOf(t, pod, "asks", script, func(c *runtimeapi.ContainerConfig) {
				c.Linux.SecurityContext.NoNewPrivs = true
			}), "1 NoNewPrivs: 1")

			burst := pod.Run(t, "burst", "seq 50000")
			testnode.Equal(t, "the number of lines", strings.Count(burst.Output(t), "\n")+1, 50000)
			testnode.Equal(t, "the log mode", testnode.Docker(t, "inspect", "--format", "{{.HostConfig.LogConfig.Config.mode}}", burst.ID), c.wantMode)
		})
	}
}

func TestUsernsRemapIsRefused(t *testing.T) {
	for _, file := range []string{"/etc/subuid", "/etc/subgid"} {
		testnode.WriteFile(t, file, "daemon:200000:65536\n")
	}
	useDockerConfig(t, map[string]any{"userns-remap": "daemon", "features": map[string]bool{"containerd-snapshotter": false}})
	_, err := node.TryRunPod(t, testnode.PodConfig(t), "")
	wantRefusal(t, err, "userns-remap")
	wantDoctor(t, "dockshim", "", "confinement", proto.Finding_FAIL, "userns-remap")
}

// kubeadm loads one version of the pause image, and warns unless the runtime names that very one.
func TestAnOfflineNodeUsesThePauseImageThatItHolds(t *testing.T) {
	node.Shim.Use(t, "--pod-holder=pause")
	for _, name := range []string{"registry.k8s.io/pause:3.10.1", "registry.k8s.io/pause:3.9"} {
		t.Run(name, func(t *testing.T) {
			testnode.Docker(t, "pull", name)
			for held := range strings.FieldsSeq(testnode.Docker(t, "images", "--format", "{{.Repository}}:{{.Tag}}", "registry.k8s.io/pause")) {
				if held != name {
					testnode.Docker(t, "rmi", "--force", held)
				}
			}
			t.Cleanup(func() { testnode.Docker(t, "rmi", name) })
			hosts := testnode.ReadFile(t, "/etc/hosts")
			t.Cleanup(func() { testnode.WriteFile(t, "/etc/hosts", hosts) })
			testnode.WriteFile(t, "/etc/hosts", strings.Replace(hosts, "127.0.0.1 registry", "127.0.0.2 registry", 1))

			testnode.Equal(t, "the pod's image", testnode.Docker(t, "inspect", "--format", "{{.Config.Image}}", node.NewPod(t).ID), name)
			testnode.Contains(t, "crictl info", testnode.Crictl(t, "info"), `"sandboxImage": "`+name+`"`)
			testnode.Equal(t, "whether it is pinned", node.Image(t, name).GetPinned(), true)
			wantDoctor(t, "dockshim", "", "pause image", proto.Finding_OK, name)
		})
	}
}

func TestStatusAndDoctorFindTheDaemonOnAnySocket(t *testing.T) {
	t.Cleanup(func() { node.Shim.Restart(t) })
	for _, socket := range []string{"/run/cri-dockerd.sock", "/run/elsewhere.sock"} {
		node.Shim.Stop(t)
		node.Shim.Launch(t, "--container-runtime-endpoint=unix://"+socket)
		node.Shim.Await(t, testnode.Connect(t, socket).Ready)
		testnode.Contains(t, "the status", testnode.Command(t, testnode.Binary, "status"), "Pods:")
		wantDoctor(t, "dockshim", "", "daemon", proto.Finding_OK, "running")
	}
}
