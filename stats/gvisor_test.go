package stats

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dockshim/dockshim/internal/agent/gvisor"
)

func TestASlowSandboxHoldsUpOneListAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var delay time.Duration
		var asked uint64
		g := &gvisorMeter{err: errNoAnswer, ask: func() (gvisor.Usage, error) {
			time.Sleep(delay)
			asked++
			return gvisor.Usage{CPUNanos: asked}, nil
		}}
		for i, step := range []struct {
			delay, waits, age time.Duration
			answer            uint64
		}{
			{time.Millisecond, time.Millisecond, 0, 1},
			{4 * time.Second, gvisorPatience, 10*time.Second + gvisorPatience, 1},
			{4 * time.Second, 0, 7 * time.Second, 2},
			{time.Millisecond, 0, 6 * time.Second, 3},
			{time.Millisecond, time.Millisecond, 0, 5},
		} {
			delay = step.delay
			var r reading
			start := time.Now()
			at, err := g.read(&r)
			if got, want := fmt.Sprint(time.Since(start), time.Since(at), r.CPUNanos, err), fmt.Sprint(step.waits, step.age, step.answer, nil); got != want {
				t.Errorf("list %d: its wait, and the age, number and error of its answer are %s, want %s", i, got, want)
			}
			time.Sleep(10 * time.Second)
			synctest.Wait()
		}
	})
}
