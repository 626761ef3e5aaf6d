//go:build integration

package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"sync"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const cyclesPerPod = 25

// A footprint is what dockshim holds, after a garbage collection.
type footprint struct{ goroutines, descriptors, heapBytes int }

func measure(t *testing.T) footprint {
	t.Helper()
	figure := func(profile, pattern string) int {
		client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
		response, err := client.Get("http://" + debugAddress + "/debug/pprof/" + profile)
		testnode.Must(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		testnode.Must(t, err)
		match := regexp.MustCompile(pattern).FindSubmatch(text)
		if match == nil {
			t.Fatalf("the %s profile lacks %s", profile, pattern)
		}
		n, _ := strconv.Atoi(string(match[1]))
		return n
	}
	descriptors, err := os.ReadDir(fmt.Sprint("/proc/", node.Shim.PID(), "/fd"))
	testnode.Must(t, err)
	heap := func() int { return figure("heap?gc=1&debug=1", `# HeapAlloc = (\d+)`) }
	heap() // It takes two collections to empty a sync.Pool.
	return footprint{figure("goroutine?debug=1", `total (\d+)`), len(descriptors), heap()}
}

func TestCyclesLeaveNoTrace(t *testing.T) {
	for _, c := range []struct {
		kind   engine
		cycles int
	}{{fake, scale(250, 4500)}, {direct, scale(0, 500)}} {
		if c.cycles == 0 {
			continue
		}
		t.Run(string(c.kind), func(t *testing.T) {
			r := newRig(t, c.kind, "--pprof-bind-addr", debugAddress)
			// Caches and tables that are built on first use belong in the baseline.
			churn(t, 12)
			r.clear(t)
			before := measure(t)
			churn(t, c.cycles)
			r.clear(t)
			var after footprint
			testnode.Eventually(t, func() error {
				// The margins allow for idle connections to Docker, and for the Go runtime's own tables.
				// A goroutine or descriptor leaked for each pod exceeds them, as in the full form do 120 bytes for each cycle.
				after = measure(t)
				if after.goroutines > before.goroutines+4 || after.descriptors > before.descriptors+2 || after.heapBytes > before.heapBytes+512<<10 {
					return fmt.Errorf("from %+v to %+v", before, after)
				}
				return nil
			})
			t.Logf("%d cycles: from %+v to %+v", c.cycles, before, after)
		})
	}
}

// churn runs that many cycles of a container, in pods that come and go as well.
func churn(t *testing.T, cycles int) {
	var workers sync.WaitGroup
	count := scale(2, 4)
	for worker := range count {
		workers.Go(func() {
			for left := cycles / count; left > 0 && !t.Failed(); left -= cyclesPerPod {
				p := newPod(t, "echo hello; "+testnode.Idle)
				if worker == 0 {
					p.withOwnUsers()
				}
				if err := podCycle(t.Context(), p, min(left, cyclesPerPod)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	workers.Wait()
	if t.Failed() {
		t.FailNow()
	}
}

func podCycle(ctx context.Context, p *pod, cycles int) error {
	sandboxID, err := p.runSandbox(ctx, 0)
	for attempt := 0; attempt < cycles && err == nil; attempt++ {
		var id string
		if id, err = p.create(ctx, sandboxID, uint32(attempt)); err == nil {
			err = errors.Join(startContainer(ctx, id), errorOf(execSync(ctx, id, "true")),
				errorOf(node.Runtime.ContainerStats(ctx, &runtimeapi.ContainerStatsRequest{ContainerId: id})),
				poll(ctx), removeContainer(ctx, id))
		}
	}
	return errors.Join(err, p.remove(ctx), os.RemoveAll(p.sandbox.GetLogDirectory()))
}
