package stats

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// pass moves the test's clock, and lets the worker finish what falls due.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) layerBytes(id string) uint64 {
	return r.containerStats(id)[0].GetWritableLayer().GetUsedBytes().GetValue()
}

func TestLayerIsFollowedUntilExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.start(t)
		c := running("p", "c")
		c.LayerDir = t.TempDir()
		megabytes := func(what string, r *rig, n uint64) { t.Helper(); want(t, "MiB "+what, r.layerBytes("c")>>20, n) }
		grow := func(name string) { put(t, c.LayerDir+"/"+name, strings.Repeat("x", 1<<20)) }

		r.setContainer(c)
		pass(0)
		grow("1")
		pass(firstPeriod)
		megabytes("soon after the start", r, 1)
		pass(time.Hour)
		grow("2")
		pass(walkPeriod)
		megabytes("while it runs", r, 2)
		grow("3")
		r.setContainer(exited(c))
		pass(0)
		megabytes("at the exit", r, 3)
		want(t, "inodes", r.containerStats("c")[0].GetWritableLayer().GetInodesUsed().GetValue(), 4)
		grow("4")
		pass(time.Hour)
		megabytes("long after the exit", r, 3)

		restarted := &rig{Collector: NewCollector(r.host, r.store)}
		restarted.start(t)
		restarted.setContainer(exited(c))
		pass(time.Hour)
		megabytes("from the record", restarted, 3)
		c.StartedAt = time.Now()
		pass(time.Second)
		restarted.setContainer(exited(c))
		pass(0)
		megabytes("after another run", restarted, 4)
		want(t, "requests to the runtime", r.store.timesAsked("c"), 0)

		usage, err := r.StoreUsage(5 << 20)
		must(t, err)
		want(t, "MiB in the store", usage.GetUsedBytes().GetValue()>>20, 8)
	})
}

func TestSlowRuntimeIsAskedOnceAndInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.store.delay = time.Minute
		r.start(t)
		for i := range 50 {
			r.setContainer(exited(running("p", fmt.Sprint(i))))
		}
		asked := func() (n int) {
			for i := range 50 {
				n += r.store.timesAsked(fmt.Sprint(i))
			}
			return n
		}
		pass(59 * time.Second)
		want(t, "requests in the first minute", asked(), 1)
		want(t, "bytes before the answer", r.layerBytes("0"), 0)
		pass(24 * time.Hour)
		want(t, "requests in all", asked(), 50)
		want(t, "bytes", r.layerBytes("49"), 4711)
		want(t, "inodes, which the runtime does not count", r.containerStats("49")[0].GetWritableLayer().GetInodesUsed(), nil)
	})
}

func TestRepeatsArePacedAndExitsGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.store.delay = 500 * time.Millisecond
		r.start(t)
		for i := range 100 {
			r.setContainer(running("p", fmt.Sprint(i)))
		}
		pass(time.Hour)
		var busy time.Duration
		for i := range 100 {
			n := r.store.timesAsked(fmt.Sprint(i))
			want(t, "a repeat for each", n > 2, true)
			busy += time.Duration(n-1) * r.store.delay
		}
		if busy > time.Hour/repeatShare {
			t.Errorf("repeats took %v of an hour", busy)
		}
		r.setContainer(exited(running("p", "job")))
		pass(2 * r.store.delay)
		want(t, "bytes of a container that has just exited", r.layerBytes("job"), 4711)
	})
}

func TestFailedMeasurementIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.store.err = errors.New("the daemon is down")
		r.start(t)
		r.setContainer(exited(running("p", "c")))
		pass(askPeriod / 2)
		want(t, "bytes after a failure", r.layerBytes("c"), 0)
		r.store.mu.Lock()
		r.store.err = nil
		r.store.mu.Unlock()
		pass(time.Hour)
		want(t, "bytes", r.layerBytes("c"), 4711)
		want(t, "requests", r.store.timesAsked("c"), 2)
	})
}
