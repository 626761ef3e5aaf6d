//go:build integration

package faults

import (
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestProbesGoOnWithoutDockerd(t *testing.T) {
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{Config: map[string]any{"live-restore": true}, SeparateContainerd: true})
	newRig(t, direct)
	in := newPod(t, testnode.Idle).run(t)
	probe := func() {
		t.Helper()
		within(t, 5*time.Second, "not ready", notReady)
		output, err := execSync(t.Context(), in.containerID, "echo", "alive")
		if testnode.UsesPlain() { // Only Docker can enter it. The kubelet counts this error as neither a pass nor a failure.
			testnode.WantCode(t, err, codes.Unavailable)
			return
		}
		testnode.Must(t, err)
		testnode.Equal(t, "the probe's output", output, "alive\n")
	}

	func() {
		node.Dockerd.Signal(t, syscall.SIGSTOP)
		defer node.Dockerd.Signal(t, syscall.SIGCONT)
		probe()
	}()
	testnode.Eventually(t, node.Ready)

	node.Dockerd.Stop(t)
	defer node.Dockerd.Start(t)
	probe()
}
