package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

var (
	// podSizes are the numbers of containers in the pods whose memory is measured.
	podSizes    = []int{1, 3}
	memoryParts = []string{"shims", "holder", "kernel", "all three"}
)

func podMemory(containers int, part string) string {
	return fmt.Sprintf("Memory for a pod of %d: %s", containers, part)
}

// memory measures what a pod costs besides its own processes, as the growth of an empty node.
func (b *bench) memory() {
	const settle = 3 * time.Second
	for _, containers := range podSizes {
		added := b.newPods(burst(*pods))
		time.Sleep(settle)
		before := b.overhead()
		testnode.Must(b, forAll(added, 1, func(p *pod) (err error) {
			err = b.startPod(p)
			for i := 1; i < containers && err == nil; i++ {
				_, err = b.runContainer(p, fmt.Sprint("sidecar-", i), idle...)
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

// overhead returns the memoryParts in bytes. Programs' files are shared, so only anonymous memory counts.
func (b *bench) overhead() [4]int64 {
	processes, err := procfs.AllProcs()
	testnode.Must(b, err)
	var shims, holders int64
	for _, p := range processes {
		switch status, _ := p.NewStatus(); { // It may just have ended.
		case strings.HasPrefix(status.Name, "containerd-shim"):
			shims += int64(status.RssAnon)
		case status.Name == "pause":
			holders += int64(status.RssAnon + status.RssShmem)
		}
	}
	var kernel int64
	if cgroupV2() {
		kernel = b.numberAfter("/sys/fs/cgroup/memory.stat", "\nkernel ")
	} else {
		kernel = b.numberAfter("/sys/fs/cgroup/memory/memory.kmem.usage_in_bytes", "")
	}
	return [4]int64{shims, holders, kernel, shims + holders + kernel}
}
