//go:build linux

package main

import (
	"os"
	"runtime"
	"runtime/debug"

	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"
)

// gcPercent is below Go's 100. The heap is small and grows slowly, so a collection is both cheap
// and rare, and the room between two would otherwise be a third of the daemon's own memory.
const gcPercent = 40

// keepMemorySmall must run before anything uses gRPC.
func keepMemorySmall(profiling bool) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if !profiling {
		runtime.MemProfileRate = 0
	}
	// gRPC's own pool has no size between 32 KiB and 1 MiB, where a node's lists fall.
	experimental.SetDefaultBufferPool(mem.NewTieredBufferPool(256, 4<<10, 16<<10, 32<<10, 64<<10, 128<<10, 256<<10, 512<<10, 1<<20))
}
