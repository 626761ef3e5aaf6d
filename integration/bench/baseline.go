package main

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	// envBaseline names the binary of an earlier dockshim.
	envBaseline = "DOCKSHIM_BASELINE"
	// The prefixes of the measures that the two binaries take turns at.
	earlier, current = "before: ", "now: "

	scrape         = "A scrape of /metrics"
	metricsAddress = "127.0.0.1:9611"
)

// baseline has this build and an earlier one take turns on the same pods, so that the machine's drift cancels out.
func (b *bench) baseline(prefix string, flags ...string) {
	if os.Getenv(envBaseline) == "" {
		return
	}
	reads := slices.Concat(b.lists(), b.lookups())
	if prefix == "" {
		reads = append(reads, read{listPodMetrics, b.listMetrics}, read{scrape, getMetrics})
	}
	start := func(binary string) error {
		b.daemon.Stop(b)
		b.daemon = testnode.StartProcess(b, "dockshim", exec.Command(binary, b.dockshimFlags(append(flags, "--metrics-bind-addr="+metricsAddress)...)...))
		// A wait that backs off would round the longer restart up by more.
		for began := time.Now(); b.Ready() != nil && time.Since(began) < testnode.Timeout; {
			time.Sleep(5 * time.Millisecond)
		}
		return b.listsAll()
	}
	w := stopwatch{}
	turns := [][2]string{{earlier, os.Getenv(envBaseline)}, {current, testnode.Binary}}
	for range 6 {
		slices.Reverse(turns) // Each goes first as often as the other, or a node that slows with use would favour one.
		for _, turn := range turns {
			testnode.Must(b, start(turn[1]))
			time.Sleep(3 * time.Second) // A stop waits for the trial that follows each start.
			w.add(turn[0]+restart, b.timed(func() error { return start(turn[1]) }))
			time.Sleep(4 * time.Second) // for what a start leaves to do in the background
			for _, r := range reads {
				testnode.Must(b, r.call(0))
				for i, began := 0, time.Now(); i < 3 || time.Since(began) < 400*time.Millisecond; i++ {
					w.add(turn[0]+r.measure, b.timed(func() error { return r.call(i) }))
				}
			}
			if prefix == "" {
				b.livesInTurn(w, turn[0])
			}
		}
	}
	for measure, times := range w {
		b.saveTimes(prefix+measure, times)
	}
	b.daemon.Stop(b)
	b.startDockshim(flags...)
}

// livesInTurn adds a few pods' starts and ends to one binary's measures.
func (b *bench) livesInTurn(w stopwatch, whose string) {
	lives := stopwatch{}
	b.oneLife(stopwatch{}) // The first pod after a start has more to do.
	for range 12 {
		b.oneLife(lives)
	}
	for measure, times := range lives {
		w[whose+measure] = append(w[whose+measure], times...)
	}
}

func getMetrics(int) error {
	resp, err := http.Get("http://" + metricsAddress + "/metrics")
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return err
	}
	return testnode.Is("the status", resp.StatusCode, http.StatusOK)
}

func (all results) besideTheBaseline(m *markdown) {
	m.table("Beside an earlier dockshim", "", "Pods", "Before", "Now", "Share")
	for _, size := range []struct {
		run    run
		prefix string
		pods   int
	}{{run{dockshim, testnode.Containerd}, "", all.size()}, {run{fake, ""}, fakeLarge, all.size() * fakeFactor}} {
		for _, measure := range []string{listContainerStats, listPodStats, relist, containerStatus, podStatus, listImages, listPodMetrics, scrape, restart,
			podStart, podStartCPU, execSync, podRemoval} {
			if old, now := all[size.run][size.prefix+earlier+measure], all[size.run][size.prefix+current+measure]; old.Samples > 0 {
				m.row(measure, round(float64(size.pods)), old.String(), now.String(), round(now.Median/old.Median))
			}
		}
	}
}
