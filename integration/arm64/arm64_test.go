//go:build integration

// Package arm64 runs the arm64 build of dockshim under emulation, on the node's own Docker.
//
// The emulator can't confine a holder with seccomp, so the shim binary is the node's own build.
package arm64

import (
	"os"
	"os/exec"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// envBuild names the arm64 build. It is made outside the node, which has no Go.
const envBuild = "DOCKSHIM_ARM64_BIN"

var node = testnode.New(testnode.Config{Tools: []string{"qemu-user"}, NoShim: true})

func TestMain(m *testing.M) { node.Main(m) }

func TestItServes(t *testing.T) {
	testnode.Command(t, "install", os.Getenv(envBuild), testnode.Binary)
	node.Shim.Process = testnode.StartProcess(t, "dockshim", exec.Command("qemu-aarch64", testnode.Binary))
	node.Shim.Await(t, node.Ready)

	pod := node.NewPod(t)
	c := pod.Run(t, "web", "echo started; exec httpd -f -h /var/www")
	testnode.Eventually(t, func() error { return testnode.Dial("tcp", pod.IP(t)+":80") })
	testnode.Equal(t, "the host name", c.Exec(t, "hostname"), pod.Config.GetHostname())
	stats, err := node.Runtime.ContainerStats(t.Context(), &runtimeapi.ContainerStatsRequest{ContainerId: c.ID})
	testnode.Must(t, err)
	testnode.Equal(t, "whether it uses memory", stats.GetStats().GetMemory().GetWorkingSetBytes().GetValue() > 0, true)
	c.Stop(t, 0)
	testnode.Equal(t, "the log", testnode.Crictl(t, "logs", c.ID), "started")
}
