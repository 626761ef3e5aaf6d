//go:build integration

package nri

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/containerd/nri/pkg/api"

	"github.com/dockshim/dockshim/integration/internal/nriplugin"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func doctor() string {
	findings, _ := exec.Command("dockshim", "doctor").CombinedOutput() // Its status only sums them up.
	return string(findings)
}

func TestTheSocketIsRootsAlone(t *testing.T) {
	dockshim().connect(t, nriplugin.Answers{})
	file, err := os.Stat(testnode.NRISocket)
	testnode.Must(t, err)
	testnode.Equal(t, "the socket's mode", file.Mode(), fs.ModeSocket|0o600)
	testnode.Contains(t, "the doctor's findings", doctor(), "plugins connect at "+testnode.NRISocket)
}

func TestAFlagTurnsItOff(t *testing.T) {
	node.Shim.Use(t, "--nri=false")
	testnode.Equal(t, "a container's output", node.NewPod(t).Run(t, "app", "echo ran").Output(t), "ran")
	testnode.Equal(t, "something listens", testnode.Dial("unix", testnode.NRISocket) == nil, false)
	testnode.Contains(t, "the doctor's findings", doctor(), "--nri=false")
}

func TestAnotherRuntimesSocketIsLeftAlone(t *testing.T) {
	node.Shim.Use(t, "--nri-socket="+testnode.PeerNRISocket)
	pod := node.NewPod(t)
	testnode.Contains(t, "the doctor's findings", doctor(), "another runtime serves "+testnode.PeerNRISocket)
	node.Shim.Restart(t, "--nri-socket="+testnode.PeerNRISocket)

	plugin := nriplugin.Connect(t, testnode.PeerNRISocket, "test", nriplugin.Answers{})
	testnode.Equal(t, "what the plugin heard of dockshim's pod", namesOf(plugin.Heard(uidOf(pod))), "")
	plugin.Await(t, uidOf(peer.NewPod(t)), "RunPodSandbox")
}

func TestASocketThatIsTakenLaterIsLeftToo(t *testing.T) {
	dockshim().connect(t, nriplugin.Answers{})
	t.Cleanup(func() { node.Shim.Restart(t) })
	testnode.Must(t, os.Remove(testnode.NRISocket))
	other, err := net.Listen("unix", testnode.NRISocket)
	testnode.Must(t, err)
	defer other.Close()
	testnode.Contains(t, "the doctor's findings", doctor(), "replaced by another runtime")
	node.Shim.Stop(t)
	testnode.Must(t, testnode.Dial("unix", testnode.NRISocket))
}

func TestTheValidator(t *testing.T) {
	const tolerance = "example.com/without-plugins"
	node.Shim.Use(t, "--nri-reject=sysctls", "--nri-required-plugins=test", "--nri-tolerance-annotation="+tolerance)
	pod := node.NewPod(t)
	create := func(pod *testnode.Pod, name string) error {
		_, err := pod.TryCreate(t, testnode.ContainerConfig(name, "true"))
		return err
	}
	testnode.Contains(t, "a create without the required plugin", fmt.Sprint(create(pod, "early")), "required plugin", "test")
	tolerant := testnode.PodConfig(t)
	tolerant.Annotations = map[string]string{tolerance: "true"}
	testnode.Must(t, create(node.RunPod(t, tolerant), "early"))

	dockshim().connect(t, nriplugin.Answers{Adjust: func(c *api.Container, a *adjustment) {
		if c.GetName() == "tuned" {
			a.SetLinuxSysctl("kernel.msgmax", "4321")
		}
	}})
	testnode.Must(t, create(pod, "plain"))
	testnode.Contains(t, "a create with a rejected adjustment", fmt.Sprint(create(pod, "tuned")), "sysctl")
}

func TestABadSettingIsRefused(t *testing.T) {
	t.Cleanup(func() { node.Shim.Restart(t) })
	node.Shim.Stop(t)
	out, err := exec.Command("dockshim", "--container-runtime-endpoint=unix:///run/other.sock", "--state-dir="+t.TempDir(), "--nri-reject=mounts").CombinedOutput()
	testnode.Contains(t, "the error", fmt.Sprint(string(out), err), "--nri-reject", `"mounts"`, "exit status")
}
