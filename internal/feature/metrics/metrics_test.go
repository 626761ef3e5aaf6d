package metrics

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/stats"
)

func TestEndpoint(t *testing.T) {
	host, err := cgroup.Open("../../host/cgroup/testdata/v2")
	if err != nil {
		t.Fatal(err)
	}
	calls := NewCalls()
	calls.RPC("Version", time.Millisecond, codes.OK)
	calls.RPC("ContainerStatus", time.Millisecond, codes.NotFound)
	calls.Docker("ping", time.Second, fmt.Errorf("down: %w", errdefs.ErrUnavailable))
	calls.CNI("add", 250*time.Millisecond, context.DeadlineExceeded)
	handler := Handler(Sources{
		Calls: calls, Pulls: NewPulls(),
		Samples: func(_ context.Context, yield func(stats.Sample)) error {
			// One bad sample spoils no other.
			yield(stats.Sample{Name: "container_cpu_usage_seconds_total", LabelValues: []string{"too few"}})
			yield(stats.Sample{Name: "container_cpu_usage_seconds_total", LabelValues: []string{"c", "/i", "", "", "n", "a\"\n\\"}, Value: 1.25})
			return nil
		},
		Report: func() node.Report {
			return node.Report{Outage: errors.New("Docker is down"), Resyncs: 2, LogBytes: 3, LogGaps: 4, PinnedImages: node.ImageTotal{Bytes: 5}}
		},
		RuntimeCgroup: func() string { return "/pod" },
		Cgroups:       host,
	})
	for _, c := range []struct {
		path   string
		status int
		lines  []string
	}{
		{"/healthz", http.StatusOK, []string{"ok"}},
		{"/readyz", http.StatusServiceUnavailable, []string{"Docker is down"}},
		{"/debug/pprof/", http.StatusNotFound, nil},
		{"/metrics", http.StatusOK, []string{
			`# TYPE container_cpu_usage_seconds_total counter`,
			`container_cpu_usage_seconds_total{container="c",id="/i",image="",name="",namespace="n",pod="a\"\n\\"} 1.25`,
			`dockshim_rpc_duration_seconds_count{method="Version"} 1`,
			`dockshim_rpc_errors_total{code="NotFound",method="ContainerStatus"} 1`,
			`dockshim_docker_request_errors_total{kind="unavailable",operation="ping"} 1`,
			`dockshim_cni_duration_seconds_sum{operation="add"} 0.25`,
			`dockshim_cni_errors_total{kind="timeout",operation="add"} 1`,
			`dockshim_mirror_age_seconds +Inf`,
			`dockshim_mirror_resyncs_total 2`,
			`dockshim_log_bytes_total 3`,
			`dockshim_log_gaps_total 4`,
			`dockshim_pinned_image_bytes 5`,
			`dockshim_runtime_cpu_usage_seconds_total{cgroup="/pod"} 2.037164`,
		}},
	} {
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, c.path, nil))
		if reply.Code != c.status {
			t.Errorf("%s: got status %d, want %d", c.path, reply.Code, c.status)
		}
		for _, line := range c.lines {
			if !strings.Contains(reply.Body.String(), line+"\n") {
				t.Errorf("%s lacks the line %s", c.path, line)
			}
		}
	}
}

func TestScrapesAreZippedOnlyIfAskedAndBoundedInNumber(t *testing.T) {
	s := scraper{
		samples: func(_ context.Context, yield func(stats.Sample)) error {
			yield(stats.Sample{Name: "container_threads", Type: runtimeapi.MetricType_GAUGE, LabelValues: make([]string, 6), Value: 3e9})
			return nil
		},
		own: prometheus.NewRegistry(), running: make(chan struct{}, 1),
	}
	get := func(encodings string) *httptest.ResponseRecorder {
		request, reply := httptest.NewRequest(http.MethodGet, "/metrics", nil), httptest.NewRecorder()
		request.Header.Set("Accept-Encoding", encodings)
		s.ServeHTTP(reply, request)
		return reply
	}
	const want = `# HELP container_threads Threads running.
# TYPE container_threads gauge
container_threads{container="",id="",image="",name="",namespace="",pod=""} 3e+09
`
	for encodings, zipped := range map[string]bool{"": false, "identity": false, "gzip;q=0": false, "gzip": true, "deflate, gzip": true} {
		reply := get(encodings)
		var body io.Reader = reply.Body
		if zipped {
			var err error
			if body, err = gzip.NewReader(body); err != nil {
				t.Fatalf("%q: %v", encodings, err)
			}
		}
		if text, err := io.ReadAll(body); err != nil || string(text) != want || zipped != (reply.Header().Get("Content-Encoding") == "gzip") {
			t.Errorf("%q: got %q, %v and %v", encodings, text, err, reply.Header())
		}
	}
	s.running <- struct{}{}
	if code := get("").Code; code != http.StatusServiceUnavailable {
		t.Errorf("one scrape too many got the status %d", code)
	}
}

// BenchmarkScrape has the series of 110 pods, each with one container.
func BenchmarkScrape(b *testing.B) {
	var samples []stats.Sample
	for row := range 220 {
		id := fmt.Sprintf("%064x", row*7919)
		for i, d := range stats.Descriptors() {
			labels := []string{"app", "/kubepods/pod" + id[28:] + "/" + id, "busybox", "k8s_app_web_default_" + id[28:], "default", "web", "a", "b", "c", "d"}
			samples = append(samples, stats.Sample{Name: d.GetName(), LabelValues: labels[:len(d.GetLabelKeys())], Value: float64(row * i * 4096)})
		}
	}
	handler := Handler(Sources{
		Calls: NewCalls(), Report: func() node.Report { return node.Report{} }, RuntimeCgroup: func() string { return "" },
		Samples: func(_ context.Context, yield func(stats.Sample)) error {
			for _, sample := range samples {
				yield(sample)
			}
			return nil
		},
	})
	request := httptest.NewRequest(http.MethodGet, "/metrics", nil)
	request.Header.Set("Accept-Encoding", "gzip")
	b.ReportAllocs()
	for b.Loop() {
		handler.ServeHTTP(httptest.NewRecorder(), request)
	}
}
