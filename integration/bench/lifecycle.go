package main

import (
	"cmp"
	"fmt"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

var criSteps = []string{"RunPodSandbox", "CreateContainer", "StartContainer"}

// onEmptyNode is the prefix of the measures that are taken before there are standing pods.
const onEmptyNode = "Empty node: "

// burst is how many pods start at once: 20 of 110.
func burst(pods int) int { return max(pods*2/11, 2) }

// stopwatch gathers times by measure.
type stopwatch map[string][]time.Duration

func (w stopwatch) add(measure string, took time.Duration) { w[measure] = append(w[measure], took) }

// steps times calls one by one, and all together.
func (b *bench) steps(w stopwatch, whole string, names []string, calls ...func() error) {
	var sum time.Duration
	for i, call := range calls {
		took := b.timed(call)
		w.add(names[i], took)
		sum += took
	}
	w.add(whole, sum)
}

// lifecycle times the calls that start and end pods, one pod or one burst for each turn.
func (b *bench) lifecycle(prefix string) {
	w := stopwatch{}
	b.oneLife(stopwatch{}) // The first pod of an image has more to do.
	for range max(*pods*4/11, 2) {
		b.endTurn()
		b.oneLife(w)
		if prefix == onEmptyNode {
			b.otherShapes(w)
		}
	}
	for range max(*pods/22, 1) {
		b.endTurn()
		b.startAtOnce(w)
	}
	for measure, times := range w {
		b.saveTimes(prefix+measure, times)
	}
}

// pause keeps what one step leaves to finish in the background out of the next one's time.
const pause = 100 * time.Millisecond

// oneLife starts a pod, runs commands in it and removes it.
func (b *bench) oneLife(w stopwatch) {
	p, before := b.newPod(), b.nodeCPU()
	b.steps(w, podStart, criSteps,
		func() error { return b.runSandbox(p) },
		func() (err error) { p.container, err = b.create(p, "server", idle...); return err },
		func() error { return b.start(p.container) })
	time.Sleep(pause)
	w.add(podStartCPU, b.nodeCPU()-before)

	for range 8 {
		w.add(execSync, b.timed(func() error {
			resp, err := b.Runtime.ExecSync(b.ctx, &runtimeapi.ExecSyncRequest{ContainerId: p.container, Cmd: []string{"true"}, Timeout: 60})
			if err == nil && resp.GetExitCode() != 0 {
				err = fmt.Errorf("true exited with %d", resp.GetExitCode())
			}
			return err
		}))
	}

	before = b.nodeCPU()
	w.add(podRemoval, b.timed(func() error { return b.removePod(p) }))
	time.Sleep(pause)
	w.add(podRemovalCPU, b.nodeCPU()-before)
}

// otherShapes times a job, and a pod of several containers.
func (b *bench) otherShapes(w stopwatch) {
	job, three := b.newPod(), b.newPod()
	w.add(shortJob, b.timed(func() error { return b.runJob(job) }))
	time.Sleep(pause)
	w.add(podOfThree, b.timed(func() (err error) {
		if err := cmp.Or(b.runJob(three), b.addSidecar(three)); err != nil {
			return err
		}
		three.container, err = b.runContainer(three, "server", idle...)
		return err
	}))
	testnode.Must(b, cmp.Or(b.removePod(job), b.removePod(three)))
	time.Sleep(pause)
}

func (b *bench) startAtOnce(w stopwatch) {
	pods := b.newPods(burst(*pods))
	w.add(podBurst, b.timed(func() error { return forAll(pods, len(pods), b.startPod) }))
	testnode.Must(b, forAll(pods, len(pods), b.removePod))
	time.Sleep(5 * pause) // the kernel takes its time over dead network namespaces
}

// restart times dockshim from SIGTERM until it lists every container again.
func (b *bench) restart(prefix string, flags ...string) {
	var times []time.Duration
	for range 3 {
		times = append(times, b.timed(func() error {
			b.startDockshim(flags...)
			return b.listsAll()
		}))
	}
	b.saveTimes(prefix+restart, times)
}
