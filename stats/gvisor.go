package stats

import (
	"errors"
	"sync"
	"time"

	"github.com/dockshim/dockshim/internal/agent/gvisor"
	"github.com/dockshim/dockshim/internal/host/cgroup"
)

// gvisorPatience is how long a list waits for a sandbox's answer.
const gvisorPatience = time.Second

var errNoAnswer = errors.New("its gVisor sandbox has not answered yet")

// A gvisorMeter asks a sandbox for one container's counters. A pod can make its sandbox slow, and must not hold up
// the stats of others. So a list waits only for one that was quick the last time, and else takes its latest answer.
type gvisorMeter struct {
	ask func() (gvisor.Usage, error)

	mu       sync.Mutex
	answered chan struct{} // Nil unless a question is open.
	slow     bool
	latest   gvisor.Usage
	at       time.Time
	err      error
}

// newGVisorMeter returns nil for a container that has no sandbox.
func newGVisorMeter(sandbox *gvisor.Sandbox, id string) *gvisorMeter {
	if sandbox == nil {
		return nil
	}
	return &gvisorMeter{ask: func() (gvisor.Usage, error) { return sandbox.Usage(id) }, err: errNoAnswer}
}

// read returns the time of the counters that it puts in r.
func (g *gvisorMeter) read(r *reading) (time.Time, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.answered == nil {
		g.answered = make(chan struct{})
		go g.refresh()
	}
	if answered := g.answered; !g.slow {
		g.slow = true // Until the answer shows otherwise.
		g.mu.Unlock()
		select {
		case <-answered:
		case <-time.After(gvisorPatience):
		}
		g.mu.Lock()
	}
	r.Usage = cgroup.Usage{CPUNanos: g.latest.CPUNanos, Memory: g.latest.MemoryBytes, MemoryLimit: cgroup.Unlimited, SwapLimit: cgroup.Unlimited}
	r.inGVisor, r.gvisorProcesses = true, g.latest.Processes
	return g.at, g.err
}

func (g *gvisorMeter) refresh() {
	start := time.Now()
	used, err := g.ask()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.latest, g.at, g.err, g.slow = used, time.Now(), err, time.Since(start) >= gvisorPatience
	close(g.answered)
	g.answered = nil
}
