package proc

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// The states, as /proc spells them, in which a thread can't fork.
const (
	ended  = "ZX"
	halted = "Tt" + ended
)

const (
	// haltWait is short, because a process that waits for its vfork child never halts once that child has.
	haltWait = 200 * time.Millisecond
	// endWait is for a process that gets little CPU. One that is frozen, or stuck in the kernel, outlasts it.
	endWait = 5 * time.Second
)

// Family describes processes that are to be killed together, and that may fork meanwhile.
type Family struct {
	// Candidates lists the processes that may belong to it.
	Candidates func() []int
	// Includes says whether one does. It is told whether the parent is known to.
	Includes func(stat procfs.ProcStat, parentIncluded bool) bool
}

// Kill ends the family, and returns its size. All are stopped first, so that none is orphaned before it is seen.
func (f Family) Kill() int { return f.kill(haltWait) }

func (f Family) kill(haltWait time.Duration) int {
	members := map[int]*os.Process{}
	f.signal(members, syscall.SIGSTOP, halted, haltWait)
	f.signal(members, syscall.SIGKILL, ended, endWait)
	for _, member := range members {
		_ = member.Release()
	}
	return len(members)
}

// signal sends a signal to the members, and to each new one that it finds. A process that is in the middle of
// a fork finishes it first, so a search counts only if it began after the signal had put all in one of these states.
func (f Family) signal(members map[int]*os.Process, signal syscall.Signal, states string, wait time.Duration) {
	for _, member := range members {
		_ = member.Signal(signal) // It may have ended already.
	}
	deadline := time.Now().Add(wait)
	for known := -1; known < len(members); {
		known = len(members)
		for pid := range members {
			for !allThreadsIn(pid, states) && time.Now().Before(deadline) {
				time.Sleep(time.Millisecond)
			}
		}
		f.search(members, signal)
	}
}

func (f Family) search(members map[int]*os.Process, signal syscall.Signal) {
	for _, pid := range f.Candidates() {
		if members[pid] != nil {
			continue
		}
		// The handle is a pidfd, taken before the checks, so a reused id is never signalled.
		handle, _ := os.FindProcess(pid)
		stat, err := statOf(pid)
		if err != nil || !f.Includes(stat, members[stat.PPID] != nil) {
			_ = handle.Release()
			continue
		}
		_ = handle.Signal(signal)
		members[pid] = handle
	}
}

func statOf(pid int) (procfs.ProcStat, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return process.Stat()
}

func allThreadsIn(pid int, states string) bool {
	threads, _ := procfs.AllThreads(pid)
	return !slices.ContainsFunc(threads, func(thread procfs.Proc) bool {
		stat, err := thread.Stat()
		return err == nil && !strings.Contains(states, stat.State)
	})
}
