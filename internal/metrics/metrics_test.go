package metrics

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/grpc/codes"

	"github.com/dockshim/dockshim/internal/cgroup"
	"github.com/dockshim/dockshim/internal/node"
	"github.com/dockshim/dockshim/stats"
)

func TestEndpoint(t *testing.T) {
	host, err := cgroup.Open("../cgroup/testdata/v2")
	if err != nil {
		t.Fatal(err)
	}
	calls := NewCalls()
	calls.RPC("Version", time.Millisecond, codes.OK)
	calls.RPC("ContainerStatus", time.Millisecond, codes.NotFound)
	calls.Docker("ping", time.Second, fmt.Errorf("down: %w", errdefs.ErrUnavailable))
	calls.CNI("add", 250*time.Millisecond, context.DeadlineExceeded)
	handler := Handler(Sources{
		Calls: calls,
		Samples: func(_ context.Context, yield func(stats.Sample)) error {
			// One bad sample spoils no other.
			yield(stats.Sample{Name: "container_cpu_usage_seconds_total", LabelValues: []string{"too few"}})
			yield(stats.Sample{Name: "container_cpu_usage_seconds_total", LabelValues: []string{"c", "/i", "", "", "n", "a\"\n\\"}, Value: 1.25})
			return nil
		},
		Report: func() node.Report {
			return node.Report{Outage: errors.New("Docker is down"), Resyncs: 2, LogBytes: 3, LogGaps: 4}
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
