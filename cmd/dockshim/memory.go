//go:build linux

package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"
)

// gcPercent is below Go's 100. The heap is small and grows slowly, so a collection is both cheap
// and rare, and the room between two would otherwise be a third of the daemon's own memory.
const gcPercent, startGCPercent = 40, 400

// keepMemorySmall must run before anything uses gRPC. Call started once the daemon serves: until then the
// heap only grows, and collections would delay the start.
func keepMemorySmall(profiling bool) (started func()) {
	started = func() {}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(startGCPercent)
		started = func() {
			time.Sleep(time.Second) // The kubelet's first lists are waiting.
			debug.SetGCPercent(gcPercent)
			debug.FreeOSMemory()
		}
	}
	if !profiling {
		runtime.MemProfileRate = 0
	}
	// gRPC's own pool has no size between 32 KiB and 1 MiB, where a node's lists fall.
	experimental.SetDefaultBufferPool(mem.NewTieredBufferPool(256, 4<<10, 16<<10, 32<<10, 64<<10, 128<<10, 256<<10, 512<<10, 1<<20))
	return started
}
