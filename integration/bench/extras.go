package main

import (
	"fmt"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/dockshim/dockshim/integration/internal/nriplugin"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// The measures of a pod's start with and without an extra.
const (
	withRecords, withoutRecords = "Pod start with cAdvisor's records", "Pod start without them"
	withNRI, withoutNRI         = "Pod start with NRI on", "Pod start with --nri=false"
	withPlugin, withoutPlugin   = "Pod start with one NRI plugin", "Pod start with none"
)

// extras times the features that could slow a pod's start. The node is empty, or each restart would redo every pod's records.
func (b *bench) extras() {
	ours := b.run == run{dockshim, testnode.Containerd}
	if ours {
		b.withAndWithout(withRecords, withoutRecords, func(on bool) { b.startDockshim(fmt.Sprint("--cadvisor-records=", on)) })
		b.withAndWithout(withNRI, withoutNRI, func(on bool) { b.startDockshim(fmt.Sprint("--nri=", on)) })
		b.startDockshim()
	}
	if ours || b.run.runtime == tuned {
		var plugin *nriplugin.Plugin
		connect := func(on bool) {
			if plugin != nil {
				plugin.Stop()
			}
			plugin = nil
			if on {
				plugin = nriplugin.Connect(b, testnode.NRISocket, "bench", nriplugin.Answers{
					Adjust: func(_ *api.Container, a *api.ContainerAdjustment) { a.AddEnv("ADDED", "yes") },
				})
			}
		}
		b.withAndWithout(withPlugin, withoutPlugin, connect)
		connect(false)
	}
}

// withAndWithout takes short turns, as the difference is less than the machine's drift.
func (b *bench) withAndWithout(with, without string, turn func(on bool)) {
	w := stopwatch{}
	for round := range max(*pods*3/11, 2) {
		// The order is off, on, on, off and so on, so that neither always comes first.
		on := (round+1)/2%2 == 1
		turn(on)
		for i := range 4 {
			time.Sleep(pause)
			p := b.newPod()
			// The first pod after a restart has more to do.
			if took := b.timed(func() error { return b.startPod(p) }); i > 0 {
				w.add(map[bool]string{true: with, false: without}[on], took)
			}
			testnode.Must(b, b.removePod(p))
		}
	}
	for measure, times := range w {
		b.saveTimes(measure, times)
	}
}
