package runtimecm

import (
	"syscall"
	"testing"
	"time"

	"github.com/dockshim/dockshim/internal/host/cgroup"
)

// settled reads what a real daemonCgroup reads, and finds everything in place.
type settled struct {
	fakePlacement
	target *cgroup.DaemonCgroup
}

func (s *settled) Contains(pid int) bool {
	s.target.Contains(pid)
	return true
}

// BenchmarkIdle gives the share of a core that the manager takes on a full node. It is an
// upper bound: these shims are in no cgroup of their own, so a sweep can skip none.
func BenchmarkIdle(b *testing.B) {
	s := newStage(b)
	s.start(s.dockerd())
	s.start(s.command("containerd", s.path("containerd.sock")))
	for range 330 {
		s.start(s.shim("moby", "containerd.sock"), "workload")
	}
	m, _ := s.manager()
	target, err := m.cgroups.NewDaemonCgroup("/no-such-cgroup", false)
	must(b, err)
	m.target = &settled{target: target}
	cpu := func() float64 {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return float64(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before := cpu()
	for b.Loop() {
		m.nextSweep = time.Time{}
		for range sweepInterval / passInterval {
			m.pass(b.Context())
		}
	}
	b.ReportMetric(100*(cpu()-before)/float64(b.N)/float64(sweepInterval), "%core")
}
