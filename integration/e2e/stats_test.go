//go:build integration

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	kubeletURL = "http://" + cluster.KubeletAddress
	mib        = 1 << 20
)

// summary is the part of the kubelet's /stats/summary that the tests read.
type summary struct {
	Node struct {
		usage
		SystemContainers []usage
	}
	Pods []podUsage
}

type podUsage struct {
	usage
	PodRef       struct{ Name string }
	Containers   []usage
	Network      struct{ RxBytes float64 }
	ProcessStats struct {
		Count float64 `json:"process_count"`
	} `json:"process_stats"`
}

type usage struct {
	Name   string
	CPU    struct{ UsageNanoCores, UsageCoreNanoSeconds float64 }
	Memory struct{ UsageBytes, WorkingSetBytes, RSSBytes float64 }
	Rootfs struct{ UsedBytes float64 }
}

func scrape(t *testing.T, path string) string {
	t.Helper()
	var body string
	// A kubelet that has just started has no stats yet.
	testnode.Eventually(t, func() (err error) {
		body, err = fetch(kubeletURL + path)
		return err
	})
	return body
}

func readSummary(t *testing.T) summary {
	t.Helper()
	var s summary
	testnode.Must(t, json.Unmarshal([]byte(scrape(t, "/stats/summary")), &s))
	return s
}

// awaitUsage waits until the summary has the pod, with one container, and check accepts the two.
func (p pod) awaitUsage(t *testing.T, check func(whole podUsage, container usage) error) {
	t.Helper()
	testnode.Eventually(t, func() error {
		pods := slices.DeleteFunc(readSummary(t).Pods, func(u podUsage) bool { return u.PodRef.Name != string(p) })
		if len(pods) != 1 || len(pods[0].Containers) != 1 {
			return fmt.Errorf("want pod %s once, with one container: %+v", p, pods)
		}
		return check(pods[0], pods[0].Containers[0])
	})
}

// samples returns the values of the series that have the name and all the labels, each given as key="value".
func samples(t *testing.T, page, name string, labels ...string) []float64 {
	t.Helper()
	var values []float64
	for line := range strings.Lines(page) {
		series, rest, _ := strings.Cut(line, "} ")
		if strings.HasPrefix(series, name+"{") && !slices.ContainsFunc(labels, func(l string) bool { return !strings.Contains(series, l) }) {
			value, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
			testnode.Must(t, err)
			values = append(values, value)
		}
	}
	return values
}

func between(what string, got, least, most float64) error {
	if got < least || got > most {
		return fmt.Errorf("%s: got %.0f, want %.0f to %.0f", what, got, least, most)
	}
	return nil
}

func oneBetween(what string, got []float64, least, most float64) error {
	if len(got) != 1 {
		return fmt.Errorf("%s: got samples %v, want one", what, got)
	}
	return between(what, got[0], least, most)
}

// It is not parallel, so that the machine has half a core to spare.
func TestStatsMatchKnownWork(t *testing.T) {
	// dd holds its buffer for as long as nobody reads the pipe.
	holder := createPod(t, "holder", `
containers: [{name: app, image: $BUSYBOX, command: [sh, -c, "dd if=/dev/zero bs=100M count=1 | sleep 86400"]}]`)
	burner := createPod(t, "burner", `
containers: [{name: app, image: $BUSYBOX, command: [sh, -c, "while :; do :; done"], resources: {limits: {cpu: 500m}}}]`)
	writer := createPod(t, "writer", `
containers: [{name: app, image: $BUSYBOX, command: $IDLE}]`)
	sink := runPod(t, "sink", `
containers: [{name: app, image: $BUSYBOX, command: [sh, -c, "sleep 86400 | nc -l -p 9000 >/dev/null"]}]`)
	var conn net.Conn
	testnode.Eventually(t, func() (err error) {
		conn, err = net.Dial("tcp", sink.get(t, ".status.podIP")+":9000")
		return err
	})
	defer conn.Close()
	_, err := conn.Write(make([]byte, 10e6))
	testnode.Must(t, err)
	writer.awaitReady(t)
	write := func(t *testing.T) { writer.exec(t, "dd if=/dev/zero of=/big bs=1M count=200 conv=fsync") }
	write(t)
	burner.awaitReady(t)

	oldKubelet := cluster.Minor(t) == 28
	checkStats := func(t *testing.T, fromCRI bool) {
		detailBetween := between
		if oldKubelet && fromCRI { // Of a container's memory figures, it passes on only the working set.
			detailBetween = func(what string, got, _, _ float64) error { return testnode.Is(what, got, 0) }
		}
		holder.awaitUsage(t, func(whole podUsage, c usage) error {
			return errors.Join(between("working set", c.Memory.WorkingSetBytes, 100*mib, 110*mib),
				detailBetween("RSS", c.Memory.RSSBytes, 99*mib, 110*mib),
				between("the pod's working set", whole.Memory.WorkingSetBytes, 100*mib, 115*mib))
		})
		burner.awaitUsage(t, func(whole podUsage, c usage) error {
			// Half a core, unless the machine is too busy to give it that.
			burnt := cpuRate(t, burner.pid(t))
			t.Logf("the burner: %.2f cores in the summary, %.2f by its process's own times", c.CPU.UsageNanoCores/1e9, burnt/1e9)
			least, most := 0.85*burnt, min(1.15*burnt, 0.55e9)
			return errors.Join(between("nanocores", c.CPU.UsageNanoCores, least, most),
				between("the pod's nanocores", whole.CPU.UsageNanoCores, least, most))
		})
		writer.awaitUsage(t, func(_ podUsage, c usage) error {
			// Not once and for all: a host that reclaims memory drops clean pages, and marks dirty ones active.
			memory := errors.Join(detailBetween("usage, with the file's cache", c.Memory.UsageBytes, 200*mib, 230*mib),
				between("working set", c.Memory.WorkingSetBytes, 1, 20*mib))
			if memory != nil {
				write(t)
			}
			return errors.Join(memory, between("writable layer", c.Rootfs.UsedBytes, 200*mib, 201*mib))
		})
		sink.awaitUsage(t, func(whole podUsage, _ usage) error {
			return between("bytes received", whole.Network.RxBytes, 10e6, 11e6)
		})
		holder.awaitUsage(t, func(whole podUsage, _ usage) error {
			if oldKubelet && !fromCRI { // It leaves the pod's containers out of the count.
				return between("processes", whole.ProcessStats.Count, 0, 1)
			}
			// sh, dd and sleep, and the pause process if that is counted.
			return between("processes", whole.ProcessStats.Count, 3, 4)
		})

		testnode.Eventually(t, func() error {
			cadvisor := scrape(t, "/metrics/cadvisor")
			return errors.Join(
				oneBetween("labelled working set", samples(t, cadvisor, "container_memory_working_set_bytes",
					`pod="holder"`, `namespace="default"`, `container="app"`, `image="`+testnode.Busybox+`"`), 100*mib, 110*mib),
				oneBetween("labelled CPU seconds", samples(t, cadvisor, "container_cpu_usage_seconds_total", `pod="burner"`, `container="app"`), 1, 600),
				oneBetween("labelled bytes received", samples(t, cadvisor, "container_network_receive_bytes_total", `pod="sink"`, `interface="eth0"`), 10e6, 11e6))
		})
	}
	t.Run("by default", func(t *testing.T) {
		checkStats(t, false)
		testnode.Must(t, oneBetween("/metrics/resource",
			samples(t, scrape(t, "/metrics/resource"), "container_memory_working_set_bytes", `pod="holder"`), 100*mib, 110*mib))
	})
	t.Run("with PodAndContainerStatsFromCRI", func(t *testing.T) {
		useKubelet(t, cluster.KubeletOptions{StatsFromCRI: true})
		checkStats(t, true)

		resource := scrape(t, "/metrics/resource")
		testnode.Must(t, oneBetween("the pod's series", samples(t, resource, "pod_memory_working_set_bytes", `pod="holder"`), 100*mib, 115*mib))
		ofContainer := samples(t, resource, "container_memory_working_set_bytes", `pod="holder"`)
		if cluster.Minor(t) <= 34 { // It takes only each pod's totals, though it was sent the containers too.
			testnode.Equal(t, "container series in /metrics/resource", len(ofContainer), 0)
		} else {
			testnode.Must(t, oneBetween("the container's series", ofContainer, 100*mib, 110*mib))
		}
	})
}

func TestStatsOfARestartedContainer(t *testing.T) {
	t.Parallel()
	p := runPod(t, "restarted", `
containers: [{name: app, image: $BUSYBOX, command: $IDLE}]`)
	exited := p.containerID(t)
	p.restart(t)

	var listed struct {
		Stats []struct {
			Attributes struct{ ID string }
			Memory     struct{ WorkingSetBytes struct{ Value json.Number } }
		}
	}
	testnode.Must(t, json.Unmarshal([]byte(testnode.Crictl(t, "stats", "--all", "--output=json", "--label=io.kubernetes.pod.name=restarted")), &listed))
	usesMemory := map[string]bool{}
	for _, stats := range listed.Stats {
		bytes, _ := stats.Memory.WorkingSetBytes.Value.Int64() // zero may be left out
		usesMemory[stats.Attributes.ID] = bytes > 0
	}
	if len(listed.Stats) != 2 || !maps.Equal(usesMemory, map[string]bool{exited: false, p.containerID(t): true}) {
		t.Errorf("crictl stats: got %+v, want both attempts, and memory for the running one", listed.Stats)
	}

	p.awaitUsage(t, func(_ podUsage, c usage) error { return between("working set", c.Memory.WorkingSetBytes, 1, 20*mib) })
	testnode.Must(t, oneBetween("/metrics/resource",
		samples(t, scrape(t, "/metrics/resource"), "container_memory_working_set_bytes", `pod="restarted"`), 1, 20*mib))
}

func TestRuntimeSystemContainer(t *testing.T) {
	t.Parallel()
	testnode.Equal(t, "the cgroup that dockshim status names", kubeletRuntimeCgroup, runtimeCgroup)
	testnode.Contains(t, "dockerd's cgroups", testnode.ReadFile(t, fmt.Sprintf("/proc/%d/cgroup", node.Dockerd.PID())), ":"+runtimeCgroup+"\n")
	read := func() (runtime, whole usage) {
		s := readSummary(t)
		for _, c := range s.Node.SystemContainers {
			if c.Name == "runtime" {
				runtime = c
			}
		}
		return runtime, s.Node.usage
	}
	var before usage
	testnode.Eventually(t, func() error {
		var whole usage
		before, whole = read()
		return errors.Join(between("the runtime's working set", before.Memory.WorkingSetBytes, mib, whole.Memory.WorkingSetBytes-100*mib),
			between("its CPU time", before.CPU.UsageCoreNanoSeconds, 1, whole.CPU.UsageCoreNanoSeconds-1e9))
	})

	// Work for dockerd alone, whose amount the kernel tells.
	docker := http.Client{Transport: testnode.DockerTransport()}
	start := cpuTime(t, node.Dockerd.PID())
	for cpuTime(t, node.Dockerd.PID()) < start+1e9 {
		resp, err := docker.Get("http://docker/info")
		testnode.Must(t, err)
		testnode.Must(t, resp.Body.Close())
	}
	testnode.Eventually(t, func() error {
		after, whole := read()
		return between("the runtime's CPU time", after.CPU.UsageCoreNanoSeconds, before.CPU.UsageCoreNanoSeconds+1e9, whole.CPU.UsageCoreNanoSeconds)
	})
}

// cpuRate watches a process for some seconds, and returns its use in nanocores.
func cpuRate(t *testing.T, pid int) float64 {
	start, before := time.Now(), cpuTime(t, pid)
	time.Sleep(5 * time.Second)
	return (cpuTime(t, pid) - before) / time.Since(start).Seconds()
}

// cpuTime returns a process's user and system time, in nanoseconds.
func cpuTime(t *testing.T, pid int) float64 {
	var user, system float64
	_, err := fmt.Sscan(strings.Join(strings.Fields(testnode.ReadFile(t, fmt.Sprintf("/proc/%d/stat", pid)))[13:], " "), &user, &system)
	testnode.Must(t, err)
	const tick = 1e7
	return (user + system) * tick
}
