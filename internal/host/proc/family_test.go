package proc

import (
	"bufio"
	"fmt"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

// startParentAndChild starts a shell in a session of its own, and returns it with its one child.
func startParentAndChild(t *testing.T, child string) (parentPid, childPid int) {
	t.Helper()
	shell := exec.Command("sh", "-c", child+" sh -c 'echo $$; exec sleep 1000' & while :; do :; done")
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	output, err := shell.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := shell.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = shell.Process.Kill(); _ = shell.Wait() })
	if _, err := fmt.Fscan(bufio.NewReader(output), &childPid); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if !allThreadsIn(childPid, ended) {
			_ = syscall.Kill(childPid, syscall.SIGKILL)
		}
	})
	return shell.Process.Pid, childPid
}

// A child shows among the candidates only when its parent's fork is done, which can be as late as a signal's effect.
func TestKillFindsTheChildOfAForkThatWasUnderWay(t *testing.T) {
	for name, test := range map[string]struct{ child, shownOnceParentIs string }{
		"before the parent stops, in another session": {"setsid", halted},
		"before the parent ends, in the same session": {"", ended},
	} {
		t.Run(name, func(t *testing.T) {
			parent, child := startParentAndChild(t, test.child)
			bystander, bystandersChild := startParentAndChild(t, "")
			killed := Family{
				Candidates: func() []int {
					if allThreadsIn(parent, test.shownOnceParentIs) {
						return []int{bystandersChild, bystander, child, parent}
					}
					return []int{parent}
				},
				Includes: func(stat procfs.ProcStat, parentIncluded bool) bool { return parentIncluded || stat.Session == parent },
			}.kill(time.Minute)
			if killed != 2 || !allThreadsIn(parent, ended) || !allThreadsIn(child, ended) {
				t.Errorf("killed %d; the parent has ended: %t, the child: %t", killed, allThreadsIn(parent, ended), allThreadsIn(child, ended))
			}
			if slices.ContainsFunc([]int{bystander, bystandersChild}, func(pid int) bool { return allThreadsIn(pid, halted) }) {
				t.Error("a process of another family was stopped or killed")
			}
		})
	}
}
