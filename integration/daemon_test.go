//go:build integration

package integration

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestVersionAndRuntimeConfig(t *testing.T) {
	t.Parallel()
	version, err := node.Runtime.Version(t.Context(), &runtimeapi.VersionRequest{})
	testnode.Must(t, err)
	testnode.Equal(t, "version", version.GetVersion(), "0.1.0")
	testnode.Equal(t, "API version", version.GetRuntimeApiVersion(), "v1")
	testnode.Equal(t, "runtime name", version.GetRuntimeName(), "docker")
	testnode.Contains(t, "runtime version", version.GetRuntimeVersion(), testnode.Docker(t, "info", "--format", "{{.ServerVersion}}"))

	config, err := node.Runtime.RuntimeConfig(t.Context(), &runtimeapi.RuntimeConfigRequest{})
	testnode.Must(t, err)
	testnode.Equal(t, "cgroup driver", config.GetLinux().GetCgroupDriver(), runtimeapi.CgroupDriver_CGROUPFS)
}

func TestSocketIsClosedToOtherUsers(t *testing.T) {
	t.Parallel()
	info, err := os.Stat(testnode.Socket)
	testnode.Must(t, err)
	testnode.Equal(t, "others' permissions", info.Mode().Perm()&0o007, 0)
}

func TestSecondInstanceIsRefused(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{
		{"--state-dir=" + t.TempDir()},
		{"--container-runtime-endpoint=unix:///run/second.sock"},
	} {
		second := testnode.StartProcess(t, "second-dockshim", exec.Command(testnode.Binary, flags...))
		if second.Wait(t) == 0 {
			t.Errorf("with %v, a second instance exited with 0", flags)
		}
		testnode.Contains(t, "its complaint", second.Log(), "another")
	}
	testnode.Contains(t, "a new client's answer", testnode.Crictl(t, "version"), "docker")
}

func TestPodsOutliveTheDaemon(t *testing.T) {
	pod := node.NewPod(t)
	container := pod.Run(t, "app", testnode.Idle)
	ip, pid := pod.IP(t), container.PID(t)

	node.Shim.Stop(t)
	testnode.Equal(t, "exit code after SIGTERM", node.Shim.Wait(t), 0)
	node.Shim.Start(t)
	node.Shim.Kill(t)
	_, err := os.Stat(testnode.Socket)
	testnode.Must(t, err) // a stale socket, for the next start to replace
	node.Shim.Start(t)

	testnode.Equal(t, "pod state", pod.Status(t).GetState(), runtimeapi.PodSandboxState_SANDBOX_READY)
	testnode.Equal(t, "address", pod.IP(t), ip)
	testnode.Equal(t, "container state", container.Status(t).GetState(), runtimeapi.ContainerState_CONTAINER_RUNNING)
	testnode.Equal(t, "process", container.PID(t), pid)
}

func TestWaitsForDocker(t *testing.T) {
	const socket = "/run/late-docker.sock"
	t.Cleanup(func() { node.Shim.Restart(t) })
	node.Shim.Stop(t)
	node.Shim.Launch(t, "--docker-endpoint=unix://"+socket)
	node.Shim.Await(t, func() error {
		return testnode.Is("Docker is named in the log", strings.Contains(node.Shim.Log(), socket), true)
	})

	if node.Ready() == nil {
		t.Error("ready without Docker")
	}
	_, err := node.Runtime.ListPodSandbox(t.Context(), &runtimeapi.ListPodSandboxRequest{})
	testnode.WantCode(t, err, codes.Unavailable)

	testnode.Must(t, os.Symlink(testnode.DockerSocket, socket))
	node.Shim.Await(t, node.Ready)
}

func TestCheckpointsAreUnimplemented(t *testing.T) {
	t.Parallel()
	_, err := node.Runtime.CheckpointContainer(t.Context(), &runtimeapi.CheckpointContainerRequest{ContainerId: "abc"})
	testnode.WantCode(t, err, codes.Unimplemented)
}

func TestCrictlInspectShowsVerboseInfo(t *testing.T) {
	t.Parallel()
	pod := node.NewPod(t)
	container := pod.Run(t, "app", testnode.Idle)

	var inspected struct{ Info struct{ PID json.Number } }
	testnode.Must(t, json.Unmarshal([]byte(testnode.Crictl(t, "inspect", container.ID[:13])), &inspected))
	testnode.Equal(t, "the container's pid", inspected.Info.PID.String(), container.PID(t))
	testnode.Must(t, json.Unmarshal([]byte(testnode.Crictl(t, "inspectp", pod.ID[:13])), &inspected))
	testnode.Contains(t, "the cgroup of the pod's pid", cgroupOfProcess(t, inspected.Info.PID.String(), "memory"), pod.ID)
	testnode.Contains(t, "inspecti", testnode.Crictl(t, "inspecti", testnode.Busybox), "PATH=/usr/sbin")
	testnode.Contains(t, "info", testnode.Crictl(t, "info"), "RuntimeReady", "NetworkReady", "cgroupfs")
}

func TestLogAndLabelsHoldNoSecrets(t *testing.T) {
	const secret = "hunter2-hunter2"
	node.Shim.Use(t, "-v=10")
	pod := node.NewPod(t)
	config := testnode.ContainerConfig("app", testnode.Idle+" # "+secret)
	config.Envs = []*runtimeapi.KeyValue{{Key: "PASSWORD", Value: []byte(secret)}}
	container := pod.Start(t, config)
	testnode.Equal(t, "the variable", container.Exec(t, "echo $PASSWORD # "+secret), secret)
	testnode.Crictl(t, "inspect", container.ID)

	corrupt := testnode.ContainerConfig("corrupt", "true")
	corrupt.Envs = []*runtimeapi.KeyValue{{Key: "PASSWORD", Value: []byte(secret + "\x00")}}
	_, err := pod.TryCreate(t, corrupt)
	wantRefusal(t, err, "password")
	for _, auth := range []*runtimeapi.AuthConfig{
		{Username: "user", Password: secret}, {Auth: secret}, {IdentityToken: secret}, {RegistryToken: secret},
	} {
		if err := pullWith(t.Context(), "registry.k8s.io/absent:1", auth); err == nil {
			t.Error("pulled an image that doesn't exist")
		}
	}

	log := node.Shim.Log()
	testnode.Contains(t, "the log", log, "CreateContainer", "PullImage")
	for line := range strings.Lines(log) {
		if strings.Contains(line, secret) {
			t.Errorf("the log holds the secret: %s", line)
		}
	}

	var labels map[string]string
	testnode.Must(t, json.Unmarshal([]byte(testnode.Docker(t, "inspect", "--format", "{{json .Config.Labels}}", container.ID)), &labels))
	_, encoded, _ := strings.Cut(labels["io.dockshim.record"], ":")
	record, err := base64.StdEncoding.DecodeString(encoded)
	testnode.Must(t, err)
	testnode.Contains(t, "the decoded record", string(record), config.GetLogPath())
	labels["the decoded record"] = string(record)
	for name, value := range labels {
		if strings.Contains(name+value, secret) {
			t.Errorf("a label holds the secret: %s=%q", name, value)
		}
	}
}
