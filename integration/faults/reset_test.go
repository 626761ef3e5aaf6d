//go:build integration

package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func (r *rig) reset(flags ...string) (string, error) {
	return testnode.Output(exec.Command("dockshim", append(append([]string{"reset"}, r.flags...), flags...)...))
}

// wantNothingLeft audits the node as if dockshim listed no pod.
func (r *rig) wantNothingLeft(t *testing.T) {
	t.Helper()
	for _, path := range []string{"/run/dockshim", r.stateDir + "/sandboxes", r.stateDir + "/bin"} {
		_, err := os.Stat(path)
		testnode.Equal(t, path+" is gone", errors.Is(err, os.ErrNotExist), true)
	}
	testnode.Equal(t, "Docker's containers", testnode.Docker(t, "ps", "--all", "--quiet"), "")
	a := &audit{rig: r, processes: processes()}
	a.checkNetwork()
	a.checkMounts()
	a.checkCgroups()
	a.checkProcesses()
	a.checkRecords()
	testnode.Must(t, errors.Join(a.findings...))
	out, err := r.reset()
	testnode.Must(t, errors.Join(err, testnode.Is("a second reset", out, "dockshim has nothing on this node.")))
}

func TestResetSparesRunningPodsUnlessForced(t *testing.T) {
	r := newRig(t, direct)
	p := newPod(t, testnode.Idle)
	in, name := p.run(t), p.sandbox.GetMetadata().GetName()
	newPod(t, testnode.Idle).withOwnUsers().run(t)
	testnode.Must(t, stopSandbox(t.Context(), newPod(t, testnode.Idle).onHostNetwork().run(t).sandboxID))

	plan, err := r.reset("--dry-run", "--force")
	testnode.Must(t, err)
	testnode.Contains(t, "the dry run", plan, "Would remove", name, "running", "stopped", in.ip, "dockshim-"+in.sandboxID, "records in containerd", r.stateDir)
	testnode.Contains(t, "a reset beside the daemon", fmt.Sprint(errorOf(r.reset("--force"))), "dockshim is running")
	node.Shim.Stop(t)
	testnode.Contains(t, "a reset under running pods", fmt.Sprint(errorOf(r.reset())), "still run", name, "--force")
	r.start()
	p.stillIs(t, in)
	r.check(t)

	node.Shim.Stop(t)
	done, err := r.reset("--force")
	testnode.Must(t, err)
	testnode.Equal(t, "the pods that it names", strings.Count(done, "  pod "), 3)
	r.wantNothingLeft(t)
	_, err = os.Stat(r.stateDir)
	testnode.Equal(t, "the state folder is gone", errors.Is(err, os.ErrNotExist), true)

	r.start()
	p.run(t)
}

func TestResetOfADrainedNodeKeepsWhatIsNotOurs(t *testing.T) {
	r := newRig(t, direct)
	in := newPod(t, "echo kept; "+testnode.Idle).run(t)
	testnode.Eventually(t, func() error { return exec.Command("grep", "-q", "kept", in.logPath).Run() })
	testnode.Must(t, stopSandbox(t.Context(), in.sandboxID))
	node.Shim.Kill(t)
	strangers := []string{r.stateDir + "/notes", r.stateDir + "/etc/passwd"}
	for _, path := range strangers {
		testnode.WriteFile(t, path, "mine")
	}
	testnode.Must(t, errorOf(r.reset()))
	r.wantNothingLeft(t)
	for _, path := range strangers {
		testnode.Equal(t, path, testnode.ReadFile(t, path), "mine")
		testnode.Must(t, os.Remove(path))
	}
	testnode.Contains(t, "the pod's log", testnode.ReadFile(t, in.logPath), "kept")
	testnode.Contains(t, "Docker's images", testnode.Docker(t, "images"), "busybox")
}
