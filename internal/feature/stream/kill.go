package stream

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/klog/v2"
)

const (
	// markerName is the environment variable by which the processes of one ExecSync are known.
	markerName = "DOCKSHIM_EXEC"
	// abortWait is how long the reply to a timed-out ExecSync waits for the killing.
	abortWait = 500 * time.Millisecond
)

// abort kills an exec and all that it started, for which Docker has no call.
// One that is slow to start is killed when it appears.
func (s *Server) abort(target Target, marker string, awaitPid func() int) {
	waiting, done := context.WithTimeout(context.Background(), abortWait)
	go func() {
		defer done()
		s.killFamily(target, marker, 0) // needs nothing of Docker, which may be what hangs
		s.killFamily(target, marker, awaitPid())
	}()
	<-waiting.Done()
}

// killFamily kills those of a container's processes that carry the marker, are
// in the session of leader, or are a child or in a session of such a process.
// Every exec leads a session of its own, so no other is touched. All are
// stopped first, so that none can fork away or be orphaned unseen.
func (s *Server) killFamily(target Target, marker string, leader int) {
	family := map[int]*os.Process{}
	sessions := map[int]bool{leader: true}
	related := func(pid int) bool {
		proc, err := procfs.NewProc(pid)
		if err != nil {
			return false
		}
		stat, err := proc.Stat()
		if err != nil || stat.Session == 0 || stat.Session == target.Pid {
			return false
		}
		if !sessions[stat.Session] && family[stat.PPID] == nil {
			if env, _ := proc.Environ(); !slices.Contains(env, marker) {
				return false
			}
		}
		sessions[stat.Session] = true
		return true
	}

	for found := -1; found < len(family); {
		found = len(family)
		for _, pid := range s.processes(target) {
			if family[pid] != nil {
				continue
			}
			// The handle is a pidfd, taken before the checks, so a reused id is never signalled.
			p, _ := os.FindProcess(pid)
			stopped := related(pid) && p.Signal(syscall.SIGSTOP) == nil
			if stopped {
				family[pid] = p
			} else {
				_ = p.Release()
			}
		}
	}
	for _, p := range family {
		_ = p.Kill() // it may have died already
		_ = p.Release()
	}
}

// hangUp tells the leader of a terminal's session that its client has gone.
// Docker would keep an abandoned shell for ever.
func (s *Server) hangUp(ctx context.Context, target Target, execID string) {
	pid := s.engine.AwaitPid(ctx, execID)
	if slices.Contains(s.processes(target), pid) {
		_ = syscall.Kill(pid, syscall.SIGHUP)
	}
}

func (s *Server) processes(target Target) []int {
	if target.Cgroup == "" {
		return nil // not the whole machine's
	}
	pids, err := s.cgroups.Procs(target.Cgroup)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		klog.ErrorS(err, "Cannot find the processes of an exec", "container", target.ID)
	}
	return pids
}
