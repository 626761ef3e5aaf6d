package main

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// logs times a container that prints 100 MB of 100-byte lines as fast as it can, one for each turn. Every line must arrive.
func (b *bench) logs() {
	const lines, lineSize = 1_000_000, 100
	w := stopwatch{}
	for range max(*pods*7/110, 2) {
		b.endTurn()
		p := b.newPod()
		testnode.Must(b, b.runSandbox(p))
		before := b.nodeCPU()
		w.add(logTime, b.timed(func() (err error) {
			p.container, err = b.runContainer(p, "chatty", "sh", "-c", fmt.Sprintf("yes %s | head -n %d", strings.Repeat("x", lineSize-1), lines))
			if err != nil {
				return err
			}
			return b.awaitSuccess(p.container, 20*time.Millisecond)
		}))
		time.Sleep(pause)
		w.add(logCPU, b.nodeCPU()-before)

		log, err := os.ReadFile(p.config.GetLogDirectory() + "/chatty/0.log")
		testnode.Must(b, err)
		// conmon splits a line that straddles two reads into a partial record and a full one.
		testnode.Must(b, testnode.Is("the lines in the log", bytes.Count(log, []byte("\n"))-bytes.Count(log, []byte(" stdout P ")), lines))
		testnode.Must(b, b.removePod(p))
		testnode.Must(b, os.RemoveAll(p.config.GetLogDirectory()))
	}
	for measure, times := range w {
		b.saveTimes(measure, times)
	}
}
