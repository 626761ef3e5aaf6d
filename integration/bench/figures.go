package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// A figure is one measured quantity. One that was measured once has no P99.
type figure struct {
	Median  float64
	P99     float64 `json:",omitempty"`
	Samples int
	Unit    string
}

// The measures that the report looks up.
const (
	podCount           = "Pods"
	listContainerStats = "ListContainerStats"
	listPodStats       = "ListPodSandboxStats"
	listPodMetrics     = "ListPodSandboxMetrics"
	metricsSize        = "The size of its reply"
	relist             = "Relist"
	containerStatus    = "ContainerStatus"
	podStatus          = "PodSandboxStatus"
	listImages         = "ListImages"
	execSync           = "ExecSync"
	podStart           = "Pod start"
	podOfThree         = "Pod start with an init container, an app and a sidecar"
	shortJob           = "A short job, until its exit is seen"
	podRemoval         = "Pod stop and remove"
	podStartCPU        = "CPU of the node for a pod start"
	podRemovalCPU      = "CPU of the node for a stop and remove"
	podBurst           = "Pods started at once"
	restCPU            = "CPU of all runtime processes, kubelet at rest"
	restDaemonCPU      = "CPU of the CRI daemon, kubelet at rest"
	idleCPU            = "CPU of Docker with no caller"
	rss                = "RSS of the CRI daemon"
	anonymousRSS       = "The part of that which is not its binary"
	descriptors        = "Open descriptors"
	dockerRequests     = "Docker requests caused by reads"
	logTime            = "100 MB of log"
	logCPU             = "CPU of the node for 100 MB of log"
	restart            = "Restart until it serves"
	kernelFloor        = "Reading the same cgroup files"
	decodeFloor        = "Decoding the reply in the client"
)

func (f figure) String() string {
	if f.Samples == 0 {
		return "-"
	}
	text := round(f.Median)
	if f.P99 > 0 {
		text += " / " + round(f.P99)
	}
	if f.Unit == "" || f.Unit == "%" {
		return text + f.Unit
	}
	return text + " " + f.Unit
}

// round keeps two or three digits.
func round(x float64) string {
	switch size := math.Abs(x); {
	case size >= 20 || x == math.Trunc(x):
		return fmt.Sprintf("%.0f", x)
	case size >= 2:
		return fmt.Sprintf("%.1f", x)
	}
	return fmt.Sprintf("%.2f", x)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// figures are one run's, by measure.
type figures map[string]figure

func figuresFile(r run) string { return filepath.Join(*outDir, r.String()+".json") }

func loadFigures(r run) (figures, error) {
	loaded := figures{}
	data, err := os.ReadFile(figuresFile(r))
	if errors.Is(err, fs.ErrNotExist) {
		return loaded, nil
	} else if err != nil {
		return nil, err
	}
	return loaded, json.Unmarshal(data, &loaded)
}

func (b *bench) save(measure string, f figure) {
	log.Printf("%s: %s: %s", b.run, measure, f)
	b.figures[measure] = f
	data, err := json.MarshalIndent(b.figures, "", "  ")
	testnode.Must(b, err)
	testnode.WriteFile(b, figuresFile(b.run), string(data))
}

func (b *bench) saveValue(measure string, value float64, unit string) {
	b.save(measure, figure{Median: value, Samples: 1, Unit: unit})
}

func (b *bench) saveTimes(measure string, times []time.Duration) {
	slices.Sort(times)
	n := len(times)
	b.save(measure, figure{
		Median: milliseconds(times[(n-1)/2]+times[n/2]) / 2, P99: milliseconds(times[(n*99+99)/100-1]), Samples: n, Unit: "ms",
	})
}

// sample times a call, after one to warm up: 300 times or for two seconds, and at least nine times.
func (b *bench) sample(measure string, call func(i int) error) {
	testnode.Must(b, call(0))
	var times []time.Duration
	for began := time.Now(); len(times) < 9 || len(times) < 300 && time.Since(began) < 2*time.Second; {
		times = append(times, b.timed(func() error { return call(len(times)) }))
	}
	b.saveTimes(measure, times)
}

func (b *bench) timed(call func() error) time.Duration {
	began := time.Now()
	testnode.Must(b, call())
	return time.Since(began)
}
