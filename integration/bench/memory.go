package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const helpers = "helper processes"

var (
	// helperNames begin the names of the shims, monitors and holders.
	helperNames = []string{"containerd-shim", "dockshim-monito", "conmon", "pause"}
	// podSizes are the numbers of containers in the pods whose memory is measured.
	podSizes    = []int{1, 3}
	memoryParts = []string{helpers, "the anonymous part of that", "kernel"}
)

func podMemory(containers int, part string) string {
	return fmt.Sprintf("Memory for a pod of %d: %s", containers, part)
}

// memory measures what a pod costs besides its own processes, as the growth of an empty node.
func (b *bench) memory() {
	const settle = 3 * time.Second
	for _, containers := range podSizes {
		added := b.newPods(2 * burst(*pods))
		time.Sleep(settle)
		before := b.overhead()
		testnode.Must(b, forAll(added, 1, func(p *pod) (err error) {
			err = b.startPod(p)
			for i := 1; i < containers && err == nil; i++ {
				err = b.addSidecar(p)
			}
			return err
		}))
		time.Sleep(settle)
		for i, after := range b.overhead() {
			b.saveValue(podMemory(containers, memoryParts[i]), float64(after-before[i])/1024/float64(len(added)), "KiB")
		}
		testnode.Must(b, forAll(added, 2, b.removePod))
	}
}

// overhead returns the memoryParts in bytes. The helpers count by their PSS, which spreads a shared page among its users.
func (b *bench) overhead() [3]int64 {
	processes, err := procfs.AllProcs()
	testnode.Must(b, err)
	var proportional, anonymous int64
	for _, p := range processes {
		status, _ := p.NewStatus() // It may just have ended.
		if slices.ContainsFunc(helperNames, func(name string) bool { return strings.HasPrefix(status.Name, name) }) {
			rollup, _ := p.ProcSMapsRollup()
			proportional, anonymous = proportional+int64(rollup.Pss), anonymous+int64(status.RssAnon+status.RssShmem)
		}
	}
	var kernel int64
	if cgroupV2() {
		kernel = b.numberAfter("/sys/fs/cgroup/memory.stat", "\nkernel ")
	} else {
		kernel = b.numberAfter("/sys/fs/cgroup/memory/memory.kmem.usage_in_bytes", "")
	}
	return [3]int64{proportional, anonymous, kernel}
}
