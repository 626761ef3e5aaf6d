package cri

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// A call such as ExecSync can need far more memory than the daemon does at rest. Go would take minutes
// to give that back to the kernel, since a quiet program rarely collects. So a timer does it sooner.

// largeCall is measured by what was allocated, and not by the reply: a command that times out has none.
const largeCall = 8 << 20

// The first delay lets a reply be sent, and a burst of large calls share one trim. The second is for a slow reader.
var trimDelays = []time.Duration{5 * time.Second, 20 * time.Second}

// newTrimTimers returns one for each delay. None is running.
func newTrimTimers() (timers []*time.Timer) {
	for _, delay := range trimDelays {
		timer := time.AfterFunc(delay, func() {
			runtime.GC() // A pool lets go of its buffers only at the second collection.
			debug.FreeOSMemory()
		})
		timer.Stop()
		timers = append(timers, timer)
	}
	return timers
}

// trimIfLarge takes what allocatedBytes said at the start of a call that has now ended.
func (s *Server) trimIfLarge(before uint64) {
	if allocatedBytes()-before >= largeCall {
		for i, timer := range s.trims {
			timer.Reset(trimDelays[i])
		}
	}
}

// allocatedBytes counts all that the process has ever allocated.
func allocatedBytes() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
