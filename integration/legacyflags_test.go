//go:build integration

package integration

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// insteadOfShim stops the node's dockshim for the rest of the test, and starts cmd in its place.
func insteadOfShim(t *testing.T, cmd *exec.Cmd, socket string) (*testnode.Process, *testnode.CRI) {
	node.Shim.Stop(t)
	t.Cleanup(func() { node.Shim.Start(t) })
	cri, process := testnode.Connect(t, socket), testnode.StartProcess(t, "dockshim", cmd)
	t.Cleanup(func() { process.Stop(t) })
	process.Await(t, cri.Ready)
	return process, cri
}

func TestEveryFlagOfCRIDockerdIsAccepted(t *testing.T) {
	dir := t.TempDir()
	// The subnet is left to the ipRanges capability, which --pod-cidr fills.
	testnode.WriteFile(t, dir+"/net.d/net.conflist", `{"cniVersion": "1.0.0", "name": "flagged", "plugins": [
		{"type": "bridge", "bridge": "cni8", "capabilities": {"ipRanges": true}, "ipam": {"type": "host-local"}}]}`)
	testnode.Must(t, os.Symlink(testnode.DockerSocket, dir+"/docker.sock"))
	node.Pull(t, testnode.Pause)
	testnode.Docker(t, "tag", testnode.Pause, "example.com/own-pause:1")
	t.Cleanup(func() { testnode.Docker(t, "rmi", "example.com/own-pause:1") })

	meaningless := []string{"--network-plugin-mtu=1400", "--hairpin-mode=hairpin-veth", "--ipv6-dual-stack"}
	process, cri := insteadOfShim(t, exec.Command(testnode.Binary, append(meaningless,
		"--container-runtime-endpoint", "unix:///var/run/cri-dockerd.sock", "--docker-endpoint=unix://"+dir+"/docker.sock",
		"--cri-dockerd-root-directory="+dir+"/root", "--pod-infra-container-image=example.com/own-pause:1", "--runtime-cgroups=",
		"--image-pull-progress-deadline=2m", "--runtime-request-timeout=0", "--streaming-bind-addr=127.0.0.2", "--log-level=debug",
		"--network-plugin=cni", "--cni-conf-dir="+dir+"/net.d", "--cni-bin-dir=/nowhere,"+testnode.CNIBinDir, "--cni-cache-dir="+dir+"/cache",
		"--pod-cidr=10.98.7.0/24")...), "/run/cri-dockerd.sock")

	for _, flag := range meaningless {
		name, _, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		testnode.Equal(t, "warnings about "+name, strings.Count(process.Log(), name), 1)
	}
	pod := cri.NewPod(t)
	testnode.Contains(t, "the pod's address", pod.IP(t), "10.98.7.")
	cached, _ := filepath.Glob(dir + "/cache/results/flagged-" + pod.ID + "-eth0")
	testnode.Equal(t, "entries in the CNI cache", len(cached), 1)
	testnode.Equal(t, "the pause image is pinned", cri.Image(t, "example.com/own-pause:1").GetPinned(), true)
	reply, err := cri.Runtime.PortForward(t.Context(), &runtimeapi.PortForwardRequest{PodSandboxId: pod.ID})
	testnode.Must(t, err)
	testnode.Contains(t, "the streaming URL", reply.Url, "http://127.0.0.2:")

	help := testnode.Command(t, testnode.Binary, "--help")
	for _, flag := range []string{"hairpin-mode", "network-plugin-mtu", "ipv6-dual-stack"} {
		testnode.Equal(t, "--help shows "+flag, strings.Contains(help, flag), false)
	}
	testnode.Contains(t, "--buildinfo", testnode.Command(t, testnode.Binary, "--buildinfo"), testnode.Command(t, testnode.Binary, "--version"))
}

func TestNetworkModesThatAreNotOfferedAreRefused(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--network-plugin=kubenet", "--network-plugin="} {
		ctx, cancel := context.WithTimeout(t.Context(), testnode.Timeout)
		output, err := exec.CommandContext(ctx, testnode.Binary, flag).CombinedOutput()
		cancel()
		if err == nil {
			t.Errorf("%s was accepted", flag)
		}
		testnode.Contains(t, "the refusal of "+flag, string(output), "--network-plugin=cni", "bridge")
	}
}
