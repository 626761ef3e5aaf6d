package stream

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/host/proc"
)

const (
	// markerName is the environment variable by which the processes of one ExecSync are known.
	markerName = "DOCKSHIM_EXEC"
	// abortWait is how long the reply to a timed-out ExecSync waits for the killing.
	abortWait = 500 * time.Millisecond
)

// abort kills an exec and all that it started.
// One that is slow to start is killed when it appears.
func (s *Server) abort(target *container.Container, marker string, awaitPid func() int) {
	waiting, done := context.WithTimeout(context.Background(), abortWait)
	go func() {
		defer done()
		s.killFamily(target, marker, 0) // needs nothing of the command's launcher, which may be what hangs
		s.killFamily(target, marker, awaitPid())
	}()
	<-waiting.Done()
}

// killFamily kills those of a container's processes that carry the marker, are
// in the session of leader, or are a child or in a session of such a process.
// Every exec leads a session of its own, so no other is touched.
func (s *Server) killFamily(target *container.Container, marker string, leader int) {
	sessions := map[int]bool{leader: true}
	proc.Family{
		Candidates: func() []int { return s.processes(target) },
		Includes: func(stat procfs.ProcStat, parentIncluded bool) bool {
			if stat.Session == 0 || stat.Session == target.Pid {
				return false
			}
			if parentIncluded || sessions[stat.Session] || slices.Contains(proc.Environ(stat.PID), marker) {
				sessions[stat.Session] = true
			}
			return sessions[stat.Session]
		},
	}.Kill()
}

func (s *Server) processes(target *container.Container) []int {
	if target.Cgroup == "" {
		return nil // not the whole machine's
	}
	pids, err := s.cgroups.Procs(target.Cgroup)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		klog.ErrorS(err, "Cannot find the processes of an exec", "container", target.ID)
	}
	return pids
}
