package main

import (
	"fmt"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const withRecords, withoutRecords = "Pod start with cAdvisor's records", "Pod start without them"

// records times pod starts with and without the records for the kubelet's cAdvisor. The difference is less than
// the machine's drift, so the two take short turns. The node is empty, or each turn would redo every pod's records.
func (b *bench) records() {
	if b.run.store != testnode.Containerd {
		return
	}
	w := stopwatch{}
	for round := range max(*pods*4/11, 2) {
		// The order is off, on, on, off and so on, so that neither always comes first.
		on := (round+1)/2%2 == 1
		measure := map[bool]string{true: withRecords, false: withoutRecords}[on]
		b.startDockshim(fmt.Sprint("--cadvisor-records=", on))
		for range 3 {
			time.Sleep(2 * pause)
			p := b.newPod()
			w.add(measure, b.timed(func() error { return b.startPod(p) }))
			time.Sleep(pause)
			testnode.Must(b, b.removePod(p))
		}
	}
	for measure, times := range w {
		b.saveTimes(measure, times)
	}
	b.startDockshim()
}
