//go:build linux

package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"

	"github.com/dockshim/dockshim/internal/calls"
)

// gcPercent is below Go's 100. The heap is small and grows slowly, so a collection is both cheap
// and rare, and the room between two would otherwise be a third of the daemon's own memory.
const gcPercent, startGCPercent = 40, 400

const (
	// spareBytes is how far the heap may outgrow three times its usual content before it is trimmed.
	spareBytes = 16 << 20
	// A burst that is still under way is tried again at each trimDelay. After maxTrims it counts as usual.
	trimDelay = 10 * time.Second
	maxTrims  = 6
)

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
			returnSpareMemory(collections())
		}
	}
	if !profiling {
		runtime.MemProfileRate = 0
	}
	// gRPC's own pool has no size between 32 KiB and 1 MiB, where a node's lists fall.
	experimental.SetDefaultBufferPool(mem.NewTieredBufferPool(256, 4<<10, 16<<10, 32<<10, 64<<10, 128<<10, 256<<10, 512<<10, 1<<20))
	return started
}

// returnSpareMemory gives the kernel back what a burst, such as of large replies, has left unused.
// Go would take minutes over that, since a quiet program rarely collects. This looks only after a
// collection, so it costs nothing at rest.
func returnSpareMemory(collected <-chan struct{}) {
	var usual uint64 // the live heap outside bursts
	for range collected {
		live, held := heapBytes()
		if usual == 0 || live < usual {
			usual = live
		}
		if held <= 3*usual+spareBytes {
			continue
		}
		for range maxTrims {
			time.Sleep(trimDelay)
			runtime.GC() // A pool lets go of its buffers only at the second collection.
			debug.FreeOSMemory()
			if live, _ = heapBytes(); live <= usual+usual/2+spareBytes/4 {
				break
			}
		}
		usual = live
	}
}

// collections returns a channel that has news after each garbage collection.
func collections() <-chan struct{} {
	collected := make(chan struct{}, 1)
	var await func()
	await = func() {
		// The object holds a pointer, or the runtime could pack it together with one that lives on.
		runtime.AddCleanup(new(*byte), func(struct{}) {
			calls.Signal(collected)
			await()
		}, struct{}{})
	}
	await()
	return collected
}

// heapBytes returns what the last collection found in use, and what the heap holds of the kernel's.
func heapBytes() (live, held uint64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/unused:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
	}
	metrics.Read(samples)
	for _, sample := range samples[1:] {
		held += sample.Value.Uint64()
	}
	return samples[0].Value.Uint64(), held
}
