//go:build integration

package integration

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

// unconventional are cAdvisor's names that Prometheus's linter objects to.
var unconventional = []string{"container_fs_inodes_total", "container_memory_failcnt"}

func httpStatus(t *testing.T, url string) (int, string) {
	t.Helper()
	resp, err := http.Get(url)
	testnode.Must(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	testnode.Must(t, err)
	return resp.StatusCode, string(body)
}

// scraped is the parsed output of the endpoint.
type scraped map[string]*dto.MetricFamily

const metricsAddress = "127.0.0.1:9753"

func scrapeMetrics(t *testing.T) (_ scraped, text string) {
	_, text = httpStatus(t, "http://"+metricsAddress+"/metrics")
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	testnode.Must(t, err)
	return families, text
}

// value returns the one sample of a series that has all the labels, given as "key=value".
func (s scraped) value(name string, labels ...string) (float64, error) {
	var values []float64
	for _, m := range s[name].GetMetric() {
		var has []string
		for _, pair := range m.GetLabel() {
			has = append(has, pair.GetName()+"="+pair.GetValue())
		}
		if !slices.ContainsFunc(labels, func(label string) bool { return !slices.Contains(has, label) }) {
			values = append(values, m.GetCounter().GetValue()+m.GetGauge().GetValue()+float64(m.GetHistogram().GetSampleCount()))
		}
	}
	if len(values) != 1 {
		return 0, fmt.Errorf("%s%q has the samples %v, want one", name, labels, values)
	}
	return values[0], nil
}

func (s scraped) within(least, most float64, name string, labels ...string) error {
	value, err := s.value(name, labels...)
	if err == nil && (value < least || value > most) {
		err = fmt.Errorf("%s%q is %v, want %v to %v", name, labels, value, least, most)
	}
	return err
}

func TestMetricsEndpoint(t *testing.T) {
	const address, profiles = metricsAddress, "127.0.0.1:9754"
	testnode.Equal(t, "it listens unasked", testnode.Dial("tcp", address) == nil, false)
	proxy := dockertest.NewProxy(t, new(dockertest.Injector), t.TempDir(), testnode.DockerSocket)
	node.Shim.Use(t, "--metrics-bind-addr="+address, "--pprof-bind-addr="+profiles, "--docker-endpoint="+proxy.Endpoint())

	first, _ := scrapeMetrics(t)
	logged, err := first.value("dockshim_log_bytes_total") // The monitors' count outlives a restart.
	testnode.Must(t, err)

	config := podWithCgroup(t)
	config.Metadata.Name, config.Metadata.Namespace = "a\"b\\c\nd} 1 é", "{=,}"
	pod, inPod := node.RunPod(t, config), "pod="+config.GetMetadata().GetName()
	pod.Run(t, "app", "true").Wait(t)
	app := testnode.ContainerConfig("app", "echo hello; dd if=/dev/zero of=/file bs=1M count=5; sleep 86400 | nc -l -p 7000 & "+holdMemory(100))
	app.Metadata.Attempt, app.LogPath = 1, "app/1.log"
	app.Linux.Resources = &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 256 * mebibyte, CpuShares: 512, CpuQuota: 80_000, CpuPeriod: 100_000}
	c := pod.Start(t, app)
	dockerName := "name=" + strings.TrimPrefix(testnode.Docker(t, "inspect", "--format", "{{.Name}}", c.ID), "/")

	// Every series is there from the start, in both forms.
	descriptors, err := node.Runtime.ListMetricDescriptors(t.Context(), &runtimeapi.ListMetricDescriptorsRequest{})
	testnode.Must(t, err)
	stream, err := node.Runtime.StreamPodSandboxMetrics(t.Context(), &runtimeapi.StreamPodSandboxMetricsRequest{})
	testnode.Must(t, err)
	overCRI := map[string]*runtimeapi.Metric{}
	for _, p := range drainList(t, stream, (*runtimeapi.StreamPodSandboxMetricsResponse).GetPodSandboxMetrics) {
		if p.GetPodSandboxId() == pod.ID {
			testnode.Equal(t, "containers with metrics", len(p.GetContainerMetrics()), 1)
			for _, m := range slices.Concat(p.GetMetrics(), p.GetContainerMetrics()[0].GetMetrics()) {
				overCRI[m.GetName()] = m
			}
		}
	}
	s, text := scrapeMetrics(t)
	testnode.Equal(t, "descriptors", len(descriptors.GetDescriptors()), 56)
	for _, d := range descriptors.GetDescriptors() {
		var labels []string
		for i, value := range overCRI[d.GetName()].GetLabelValues() {
			labels = append(labels, d.GetLabelKeys()[i]+"="+value)
		}
		testnode.Equal(t, "labels of "+d.GetName(), len(labels), len(d.GetLabelKeys()))
		if _, err := s.value(d.GetName(), labels...); err != nil && !slices.Contains(d.GetLabelKeys(), "device") { // the first IO may fall between
			t.Error(err)
		}
	}
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	testnode.Must(t, err)
	for _, problem := range problems {
		if !slices.Contains(unconventional, problem.Metric) {
			t.Errorf("the linter says: %v", problem)
		}
	}

	testnode.Eventually(t, func() error {
		s, _ := scrapeMetrics(t)
		cpu, _ := s.value("container_cpu_usage_seconds_total", dockerName)
		return errors.Join(
			s.within(100*mebibyte, 115*mebibyte, "container_memory_working_set_bytes", inPod, "container=app", "namespace={=,}", "image="+testnode.Busybox, dockerName),
			s.within(100*mebibyte, 120*mebibyte, "container_memory_working_set_bytes", inPod, "container=", "image=", "name=", "id="+config.GetLinux().GetCgroupParent()),
			s.within(0.001, 30, "container_cpu_usage_seconds_total", dockerName),
			testnode.Is("the CPU seconds have a fraction", cpu != math.Floor(cpu), true),
			s.within(5*mebibyte, 6*mebibyte, "container_fs_usage_bytes", dockerName),
			s.within(256*mebibyte, 256*mebibyte, "container_spec_memory_limit_bytes", dockerName),
			s.within(512, 512, "container_spec_cpu_shares", dockerName),
			s.within(80_000, 80_000, "container_spec_cpu_quota", dockerName),
			s.within(5, 5, "container_processes", dockerName),
			s.within(5, 5, "container_threads", dockerName),
			s.within(1, 1, "container_sockets", dockerName),
			s.within(1, 1e5, "container_network_transmit_bytes_total", inPod, "interface=eth0"),
			s.within(1, 1, "dockshim_rpc_duration_seconds", "method=RunPodSandbox"),
			s.within(3, 4, "dockshim_docker_request_duration_seconds", "operation=start_container"), // With a pause, or a trial for each runtime.
			s.within(1, 1, "dockshim_cni_duration_seconds", "operation=add"),
			s.within(logged+1, logged+1e4, "dockshim_log_bytes_total"),
			s.within(1, 5, "dockshim_mirror_resyncs_total"),
			s.within(0, 3, "dockshim_mirror_age_seconds"))
	})
	code, heap := httpStatus(t, "http://"+profiles+"/debug/pprof/heap?debug=1")
	testnode.Equal(t, "the status of a profile", code, http.StatusOK)
	testnode.Contains(t, "the profile", heap, "heap profile")

	// Out of touch with Docker it is alive but not ready, and still reports what runs.
	status := func(path string, want int) func() error {
		return func() error {
			code, _ := httpStatus(t, "http://"+address+path)
			return testnode.Is(path, code, want)
		}
	}
	testnode.Eventually(t, status("/readyz", http.StatusOK))
	outage := proxy.Inject(dockertest.Fault{Route: dockertest.Ping, Do: dockertest.Fail})
	defer outage.Lift()
	testnode.Eventually(t, status("/readyz", http.StatusServiceUnavailable))
	s, _ = scrapeMetrics(t)
	testnode.Must(t, errors.Join(status("/healthz", http.StatusOK)(),
		s.within(100*mebibyte, 115*mebibyte, "container_memory_rss", dockerName),
		s.within(1, 1000, "dockshim_docker_request_errors_total", "operation=ping")))
}
