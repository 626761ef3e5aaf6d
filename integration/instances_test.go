//go:build integration

package integration

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// wantKeptOut runs a second daemon and a reset, each with a socket and a state folder of its own.
func wantKeptOut(t *testing.T, firstPID int) {
	t.Helper()
	dir := t.TempDir()
	links := func() string { return testnode.Command(t, "readlink", "/run/dockshim/socket", wrapperPath) }
	before := links()
	for _, command := range [][]string{nil, {"reset", "--force"}} {
		second := testnode.StartProcess(t, "second-dockshim", exec.Command(testnode.Binary,
			append(command, "--container-runtime-endpoint=unix://"+dir+"/socket", "--state-dir="+dir+"/state")...))
		t.Cleanup(func() { second.Stop(t) })
		testnode.Eventually(t, func() error {
			return testnode.Is("it has ended or serves", !second.Running() || strings.Contains(second.Log(), "Serving CRI"), true)
		})
		testnode.Contains(t, fmt.Sprint("the complaint of dockshim ", command), second.Log(), "another dockshim is running", fmt.Sprint("process ", firstPID))
		if t.Failed() {
			t.FailNow()
		}
		testnode.Equal(t, "its exit code", second.Wait(t), 1)
	}
	testnode.Equal(t, "what they made", testnode.Command(t, "ls", dir), "")
	testnode.Equal(t, "the links in /run/dockshim", links(), before)
}

func TestASecondDockshimChangesNothing(t *testing.T) {
	pod := node.NewPod(t)
	c := pod.Run(t, "counter", "until [ -e /end ]; do echo $((n += 1)); sleep 0.05; done")
	wantKeptOut(t, node.Shim.PID())
	_, _ = c.TryExec(t, "touch /end") // The container may end before the exec does.
	for i, line := range strings.Split(c.Output(t), "\n") {
		testnode.Must(t, testnode.Is("a line of the log", line, fmt.Sprint(i+1)))
	}
	testnode.Equal(t, "a new container's output", outputOf(t, pod, "next", "echo hello", nil), "hello")
}

func TestADaemonThatTakesNoLockOnTheNodeIsNoticed(t *testing.T) {
	t.Cleanup(func() { node.Shim.Restart(t) })
	node.Shim.Stop(t)
	// Earlier releases lock only their state folder.
	dir := t.TempDir()
	testnode.Command(t, "cp", "/bin/sleep", dir+"/dockshim")
	earlier := testnode.StartProcess(t, "earlier-dockshim", exec.Command("flock", "--no-fork", dir, dir+"/dockshim", "1000"))
	t.Cleanup(func() { earlier.Kill(t) })
	earlier.Await(t, func() error {
		return testnode.Is("its name", testnode.ReadFile(t, fmt.Sprintf("/proc/%d/comm", earlier.PID())), "dockshim\n")
	})
	wantKeptOut(t, earlier.PID())
}

func TestAChildOfAKilledDockshimDoesNotHoldTheNode(t *testing.T) {
	node.Shim.Use(t, "--pod-holder=process")
	pod := node.NewPod(t)
	// The pod's holder is one child. The caretaker of cAdvisor's tasks is another, which a stop leaves behind.
	for _, end := range []func(testnode.T){func(t testnode.T) { node.Shim.Kill(t) }, func(t testnode.T) { node.Shim.Stop(t) }} {
		end(t)
		testnode.Equal(t, "locks on the node", strings.Contains(testnode.Command(t, "lslocks", "-o", "PATH"), "/run/dockshim/lock"), false)
		node.Shim.Start(t)
		testnode.Contains(t, "the locks", testnode.Command(t, "lslocks", "-o", "PATH"), "/run/dockshim/lock")
	}
	_, err := os.Stat("/proc/" + pod.PID(t))
	testnode.Must(t, errors.Join(err, testnode.Is("the lock's mode", testnode.Command(t, "stat", "-c", "%a", "/run/dockshim/lock"), "600")))
}
