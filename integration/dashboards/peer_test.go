//go:build integration

package dashboards

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// useContainerd gives the kubelet containerd's own CRI until the test ends. The node must have no pods.
func useContainerd(t testnode.T) {
	t.Cleanup(func() { kubernetes.RestartKubelet(t, cluster.KubeletOptions{}) })
	kubernetes.RestartKubelet(t, cluster.KubeletOptions{Socket: testnode.ContainerdSocket})
	testnode.Eventually(t, func() error {
		runtime := kubectl(t, "get", "node/node", "--output=jsonpath={.status.nodeInfo.containerRuntimeVersion}")
		return testnode.Is("the runtime, "+runtime+", is containerd", strings.HasPrefix(runtime, "containerd://"), true)
	})
}

// shapes lists each metric of one pod with the names of its labels that have a value, and so tells the
// rows of the pod's cgroup, its sandbox and its container apart.
func shapes(t *testing.T, name model.LabelValue) map[string]bool {
	runPods(t, pod(string(name), testnode.Idle, "resources: {limits: {cpu: 200m, memory: 64Mi}}"))
	awaitLabelled(t, 1)
	found := map[string]bool{}
	testnode.Eventually(t, func() error {
		samples, err := scrape("/metrics/cadvisor")
		resource, resourceErr := scrape("/metrics/resource")
		clear(found)
		for page, samples := range map[string]model.Vector{"cadvisor": samples, "resource": resource} {
			for _, s := range samples {
				// A row for a disk appears with a cgroup's first I/O on it, which depends on the page cache.
				if s.Metric["pod"] == name && s.Metric["device"] == "" {
					labels := slices.DeleteFunc(slices.Sorted(maps.Keys(s.Metric)), func(l model.LabelName) bool { return s.Metric[l] == "" })
					found[fmt.Sprint(page, " ", s.Metric[model.MetricNameLabel], labels[1:])] = true
				}
			}
		}
		return errors.Join(err, resourceErr,
			testnode.Is("the pod's rows of CPU in /metrics/resource", len(where(resource, "pod_cpu_usage_seconds_total", model.LabelSet{"pod": name})), 1),
			// cAdvisor leaves a counter out until it has a reading above zero.
			testnode.Is("the pod's rows of CPU", len(where(samples, "container_cpu_usage_seconds_total", model.LabelSet{"pod": name})), 3),
			testnode.Is("the pod's rows of processes", len(where(samples, "container_processes", model.LabelSet{"pod": name})), 3),
			testnode.Is("the pod's rows of CPU periods", len(where(samples, "container_cpu_cfs_periods_total", model.LabelSet{"pod": name})), 2))
	})
	return found
}

func TestSameSeriesAsOnContainerd(t *testing.T) {
	var ours, theirs map[string]bool
	t.Run("dockshim", func(t *testing.T) { ours = shapes(t, "on-dockshim") })
	t.Run("containerd", func(t *testing.T) {
		useContainerd(t)
		theirs = shapes(t, "on-containerd")
	})
	t.Logf("kinds of series: %d on dockshim, %d on containerd", len(ours), len(theirs))
	testnode.Equal(t, "containerd has over 100 kinds of series", len(theirs) > 100, true)
	for shape := range theirs {
		testnode.Equal(t, "dockshim has "+shape, ours[shape], true)
	}
	for shape := range ours {
		testnode.Equal(t, "containerd has "+shape, theirs[shape], true)
	}
}

// BenchmarkScrapeDuringShortJobs times the kubelet's /metrics/cadvisor. Run it with -benchtime 1x.
func BenchmarkScrapeDuringShortJobs(b *testing.B) {
	for _, runtime := range []string{"dockshim", "containerd"} {
		b.Run(runtime, func(b *testing.B) {
			if runtime == "containerd" {
				useContainerd(b)
			}
			var times []time.Duration
			runJobs(b, 60, func() {
				began := time.Now()
				_, err := askKubelet("/metrics/cadvisor")
				testnode.Must(b, err)
				times = append(times, time.Since(began))
			})
			slices.Sort(times)
			for unit, share := range map[string]float64{"median-ms": 0.5, "p90-ms": 0.9, "worst-ms": 1} {
				b.ReportMetric(times[int(share*float64(len(times)-1))].Seconds()*1000, unit)
			}
			b.ReportMetric(float64(len(times)), "scrapes")
			b.ReportMetric(0, "ns/op")
		})
	}
}
