package cri

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// A call such as ExecSync can need far more memory than the daemon does at rest. Go would take minutes
// to give that back to the kernel, since a quiet program rarely collects. So one timer does it sooner.

const (
	// largeCall is measured by what was allocated, and not by the reply: a command that times out has none.
	largeCall = 8 << 20
	// trimDelay lets the reply be sent, and lets a burst of large calls share one trim.
	trimDelay = 5 * time.Second
)

// newTrimTimer returns a timer that is not running.
func newTrimTimer() *time.Timer {
	timer := time.AfterFunc(trimDelay, func() {
		runtime.GC() // A pool lets go of its buffers only at the second collection.
		debug.FreeOSMemory()
	})
	timer.Stop()
	return timer
}

// trimIfLarge takes what allocatedBytes said at the start of a call that has now ended.
func (s *Server) trimIfLarge(before uint64) {
	if allocatedBytes()-before >= largeCall {
		s.trim.Reset(trimDelay)
	}
}

// allocatedBytes counts all that the process has ever allocated.
func allocatedBytes() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
