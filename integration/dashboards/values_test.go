//go:build integration

package dashboards

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const mib = 1 << 20

// startPrometheus has a real one scrape the kubelet, and returns a check of a query's one result.
func startPrometheus(t *testing.T) func(query string, least, most float64) error {
	const address = "127.0.0.1:9090"
	dir := t.TempDir()
	testnode.WriteFile(t, dir+"/config.yml", `scrape_configs:
- {job_name: kubelet, metrics_path: /metrics/cadvisor, scrape_interval: 5s, static_configs: [{targets: ["`+cluster.KubeletAddress+`"]}]}`)
	prometheus := testnode.StartProcess(t, "prometheus",
		exec.Command("prometheus", "--config.file="+dir+"/config.yml", "--storage.tsdb.path="+dir+"/data", "--web.listen-address="+address))
	t.Cleanup(func() { prometheus.Kill(t) })
	return func(query string, least, most float64) error {
		var reply struct{ Data struct{ Result model.Vector } }
		page, err := fetch("http://" + address + "/api/v1/query?query=" + url.QueryEscape(query))
		if err == nil {
			err = json.Unmarshal([]byte(page), &reply)
		}
		return errors.Join(err, oneBetween(query, reply.Data.Result, least, most))
	}
}

// sendSteadily sends 100 kB a second, by the clock, until stop is called.
func sendSteadily(t *testing.T, address string) (stop func()) {
	var conn net.Conn
	testnode.Eventually(t, func() (err error) {
		conn, err = net.Dial("tcp", address)
		return err
	})
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		for due := time.Now(); ; due = due.Add(100 * time.Millisecond) {
			time.Sleep(time.Until(due))
			if _, err := conn.Write(make([]byte, 10e3)); err != nil {
				return
			}
		}
	}()
	return func() { _ = conn.Close() }
}

// kernel runs a script that prints one of the counters of a pod's container, given its $pid and $cgroup.
func kernel(t *testing.T, pod, script string) float64 {
	value, err := strconv.ParseFloat(sh(t, `pid=$(docker inspect --format '{{.State.Pid}}' $(docker ps --quiet --filter name=k8s_app_`+pod+`_))
				cgroup=$(grep -m1 -o '/kubepods.*' /proc/$pid/cgroup); cd /sys/fs/cgroup; `+script), 64)
	testnode.Must(t, err)
	return value
}

func TestValues(t *testing.T) {
	query := startPrometheus(t)
	runPods(t,
		pod("holder", "dd if=/dev/zero bs=100M count=1 | sleep 86400", ""), // dd holds its buffer while nobody reads the pipe.
		pod("burner", "while :; do :; done", "resources: {limits: {cpu: 50m}, requests: {cpu: 50m}}"),
		pod("sink", "sleep 86400 | nc -l -p 9000 >/dev/null", ""))
	stopSending := sendSteadily(t, kubectl(t, "get", "pod/sink", "--output=jsonpath={.status.podIP}")+":9000")

	t.Run("dashboard queries", func(t *testing.T) {
		const of = `job="kubelet", namespace="default", image!="", pod=`
		testnode.Eventually(t, func() error {
			// On a busy machine, the burner doesn't get to use its quota in every period.
			throttled := kernel(t, "burner", `{ cat .$cgroup/cpu.stat 2>/dev/null || cat cpu$cgroup/cpu.stat; } |
				awk '{ n[$1] = $2 } END { print n["nr_throttled"] / n["nr_periods"] }'`)
			return errors.Join(
				query(`sum by (container) (irate(container_cpu_usage_seconds_total{`+of+`"burner", container!=""}[5m]))`, 0.045, 0.055),
				query(`sum by (container) (increase(container_cpu_cfs_throttled_periods_total{`+of+`"burner", container!=""}[5m]))
					/ sum by (container) (increase(container_cpu_cfs_periods_total{`+of+`"burner", container!=""}[5m]))`, max(0.1, throttled-0.1), throttled+0.1),
				query(`sum by (container) (container_memory_working_set_bytes{`+of+`"holder", container!=""})`, 100*mib, 110*mib),
				query(`sum by (pod) (irate(container_network_receive_bytes_total{`+of+`"sink"}[5m]))`, 95e3, 112e3))
		})
	})
	stopSending()

	t.Run("the kernel's counters", func(t *testing.T) {
		testnode.Eventually(t, func() error {
			cpu := kernel(t, "holder", `if [ -f cgroup.controllers ]; then awk '$1 == "usage_usec" { print $2 "000" }' .$cgroup/cpu.stat; else cat cpuacct$cgroup/cpuacct.usage; fi`) / 1e9
			memory := kernel(t, "holder", `cat .$cgroup/memory.current 2>/dev/null || cat memory$cgroup/memory.usage_in_bytes`)
			received := kernel(t, "sink", `awk '$1 == "eth0:" { print $2 }' /proc/$pid/net/dev`)
			samples, err := scrape("/metrics/cadvisor")
			resource, resourceErr := scrape("/metrics/resource")
			s, summaryErr := readSummary()
			holder := model.LabelSet{"pod": "holder", "container": "app"}
			errs := []error{
				err, resourceErr, summaryErr,
				oneBetween("CPU seconds", where(samples, "container_cpu_usage_seconds_total", holder), cpu-1e-6, cpu+1e-6),
				oneBetween("memory", where(samples, "container_memory_usage_bytes", holder), memory-mib, memory+mib),
				// Neighbours on the bridge send it a packet now and then.
				oneBetween("bytes received", where(samples, "container_network_receive_bytes_total", model.LabelSet{"pod": "sink", "interface": "eth0"}), received-1000, received),
				oneBetween("the summary's bytes received", model.Vector{{Value: model.SampleValue(s.pod("sink").Network.RxBytes)}}, received-1000, received),
				oneBetween("the summary's processes", model.Vector{{Value: model.SampleValue(s.pod("holder").ProcessStats.Count)}}, 3, 4),
				oneBetween("CPU seconds in /metrics/resource", where(resource, "container_cpu_usage_seconds_total", holder), cpu-1e-6, cpu+1e-6),
			}
			for _, pod := range []model.LabelValue{"holder", "burner", "sink"} {
				for _, name := range []model.LabelValue{
					"container_cpu_usage_seconds_total", "container_memory_working_set_bytes", "container_start_time_seconds",
					"pod_cpu_usage_seconds_total", "pod_memory_working_set_bytes",
				} {
					errs = append(errs, testnode.Is(string(pod+"'s "+name+" in /metrics/resource"), len(where(resource, name, model.LabelSet{"pod": pod})), 1))
				}
			}
			return errors.Join(errs...)
		})
	})
}

func TestPIDPressureEvictsThePodWithMostProcesses(t *testing.T) {
	// They are in the order of neither their names nor their creation.
	processes, ranking := map[string]int{"a": 10, "b": 30, "c": 1, "d": 20}, `pods=["default/b","default/d","default/a","default/c"]`
	var manifests []string
	for _, name := range []string{"a", "b", "c", "d"} {
		manifests = append(manifests, pod(name, fmt.Sprintf("for i in $(seq %d); do sleep 86400 & done; wait", processes[name]), ""))
	}
	runPods(t, manifests...)
	var s summary
	counted := func() (err error) {
		s, err = readSummary()
		for name, count := range processes {
			err = errors.Join(err, testnode.Is(name+"'s processes are counted", s.pod(name).ProcessStats.Count > count, true))
		}
		return err
	}
	testnode.Eventually(t, counted)
	// The count is the whole machine's, so the margin is wide.
	const margin = 1500
	t.Cleanup(func() { kubernetes.RestartKubelet(t, cluster.KubeletOptions{}) })
	kubernetes.RestartKubelet(t, cluster.KubeletOptions{FreePIDs: s.Node.Rlimit.Maxpid - s.Node.Rlimit.Curproc - margin})
	testnode.Eventually(t, counted)

	// The pressure is this test's own threads, each of which ends with its goroutine.
	for range 2 * margin {
		go func() {
			runtime.LockOSThread()
			<-t.Context().Done()
		}()
	}
	var evicted string
	testnode.Eventually(t, func() error {
		evicted = kubectl(t, "get", "pods", `--output=jsonpath={.items[?(@.status.reason=="Evicted")].metadata.name}`)
		return testnode.Is("a pod is evicted", evicted != "", true)
	})
	testnode.Contains(t, "the evicted pods", evicted, "b")
	_, log, _ := strings.Cut(kubernetes.Kubelet.Log(), "pods ranked for eviction")
	first, _, _ := strings.Cut(log, "\n")
	testnode.Contains(t, "the kubelet's first ranking", first, ranking)
}
