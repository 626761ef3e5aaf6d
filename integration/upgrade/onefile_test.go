//go:build integration

package upgrade

import (
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// containerd goes on running the release's shim binary, which knows nothing of monitors.
func TestOnlyDockshimItselfIsReplaced(t *testing.T) {
	startAfresh(t, Release{Commit: "fa87c66"}.programs(), "--pod-holder=process")
	run := func(t *testing.T) {
		c := node.NewPod(t).Run(t, "app", "echo hello; exit 3")
		testnode.Equal(t, "the output", c.Output(t), "hello")
		testnode.Equal(t, "the exit code", c.Status(t).GetExitCode(), 3)
	}
	t.Run("on the release, whose shim binary containerd then remembers", run)
	testnode.Command(t, "cp", "--remove-destination", today+"/dockshim", testnode.Binary)
	node.Shim.Restart(t, "--pod-holder=process")
	t.Run("at once", run)
	if node.Dockerd.NamesShims {
		testnode.Contains(t, "the doctor's report", testnode.Command(t, "dockshim", "doctor"), "an earlier release", "restart containerd")
		node.Dockerd.Restart(t)
		node.Shim.Restart(t, "--pod-holder=process")
	}
	t.Run("after the remedy", run)
	testnode.Contains(t, "the status", testnode.Command(t, "dockshim", "status"), "process: the trial passed")
}
