// Package metrics is the Prometheus endpoint: cAdvisor's series for pods and containers,
// dockshim's own, and its health. It also serves Go's profiles, on a listener of their own.
//
// A scrape reads the kernel and memory, never Docker, so it goes on while Docker is down. The number of our own series
// is bounded, whatever the requests hold.
package metrics

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/containerd/errdefs"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"

	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/stats"
)

// Calls records the latency and the errors of what dockshim serves and what it calls.
type Calls struct{ rpc, docker, cni timings }

type timings struct {
	seconds *prometheus.HistogramVec
	errors  *prometheus.CounterVec
}

// NewCalls returns a record of no calls.
func NewCalls() *Calls {
	return &Calls{
		rpc:    newTimings("rpc", "CRI calls", "method", "code"),
		docker: newTimings("docker_request", "requests to Docker", "operation", "kind"),
		cni:    newTimings("cni", "CNI operations", "operation", "kind"),
	}
}

func newTimings(name, what, callLabel, errorLabel string) timings {
	return timings{
		seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "dockshim_" + name + "_duration_seconds", Help: "Time taken by " + what + ".",
			// From a status out of memory to the pull of a large image.
			Buckets: []float64{.0001, .001, .005, .025, .1, .25, .5, 1, 2.5, 10, 30, 120},
		}, []string{callLabel}),
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "dockshim_" + name + "_errors_total", Help: "Failed " + what + ".",
		}, []string{callLabel, errorLabel}),
	}
}

// RPC records a call that dockshim served.
func (c *Calls) RPC(method string, took time.Duration, code codes.Code) {
	c.rpc.seconds.WithLabelValues(method).Observe(took.Seconds())
	if code != codes.OK {
		c.rpc.errors.WithLabelValues(method, code.String()).Inc()
	}
}

// Docker records a request to Docker.
func (c *Calls) Docker(operation string, took time.Duration, err error) {
	c.docker.observe(operation, took, err)
}

// CNI records an operation of the network plugins.
func (c *Calls) CNI(operation string, took time.Duration, err error) {
	c.cni.observe(operation, took, err)
}

func (t timings) observe(operation string, took time.Duration, err error) {
	t.seconds.WithLabelValues(operation).Observe(took.Seconds())
	if err != nil {
		t.errors.WithLabelValues(operation, kind(err)).Inc()
	}
}

// kind tells the errors that are part of normal work from those worth an alert.
func kind(err error) string {
	switch {
	case errdefs.IsNotFound(err):
		return "not_found"
	case errdefs.IsConflict(err):
		return "conflict"
	case errdefs.IsUnavailable(err):
		return "unavailable"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, context.Canceled):
		return "canceled"
	}
	return "other"
}

// Sources are what the endpoint reports on. Each function is called for each scrape.
type Sources struct {
	Calls   *Calls
	Pulls   *Pulls
	Samples func(context.Context, func(stats.Sample)) error
	Report  func() node.Report
	// RuntimeCgroup is the cgroup of Cgroups that holds dockerd, or "".
	RuntimeCgroup func() string
	Cgroups       *cgroup.Host
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("dockshim_"+name, help, labels, nil)
}

func (s Sources) collectReport(out chan<- prometheus.Metric) {
	r, age := s.Report(), math.Inf(1)
	if !r.ConfirmedAt.IsZero() {
		age = time.Since(r.ConfirmedAt).Seconds()
	}
	out <- metric(describe("mirror_age_seconds", "Time since Docker last confirmed dockshim's copy of Docker's state; infinite if it never has."), prometheus.GaugeValue, age)
	out <- metric(describe("pinned_image_bytes", "Sum of the sizes of the images that the kubelet may not collect."),
		prometheus.GaugeValue, float64(r.PinnedImages.Bytes))
	count := func(name, help string, n uint64) {
		out <- metric(describe(name, help), prometheus.CounterValue, float64(n))
	}
	count("mirror_resyncs_total", "Times that dockshim's copy of Docker's state was rebuilt on a new connection to Docker.", r.Resyncs)
	count("log_bytes_total", "Bytes written to CRI log files.", r.LogBytes)
	count("log_gaps_total", "Times that Docker deleted output before it was known to be copied.", r.LogGaps)
	count("log_unreadable_total", "Damaged stretches of Docker's log files that were skipped.", r.LogUnreadable)
}

var (
	runtimeCPU        = describe("runtime_cpu_usage_seconds_total", "CPU time used in dockerd's cgroup.", "cgroup")
	runtimeMemory     = describe("runtime_memory_usage_bytes", "All memory charged to dockerd's cgroup, page cache included.", "cgroup")
	runtimeWorkingSet = describe("runtime_memory_working_set_bytes", "Memory charged to dockerd's cgroup, less inactive page cache.", "cgroup")
)

// collectRuntime reports nothing while dockerd has no cgroup that counts its usage.
func (s Sources) collectRuntime(out chan<- prometheus.Metric) {
	path := s.RuntimeCgroup()
	if path == "" {
		return
	}
	if u, err := s.Cgroups.Usage(path); err == nil {
		out <- metric(runtimeCPU, prometheus.CounterValue, float64(u.CPUNanos)/1e9, path)
		out <- metric(runtimeMemory, prometheus.GaugeValue, float64(u.Memory), path)
		out <- metric(runtimeWorkingSet, prometheus.GaugeValue, float64(u.WorkingSet()), path)
	}
}

// metric never panics: a bad value is logged, and left out of that scrape.
func metric(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) prometheus.Metric {
	m, err := prometheus.NewConstMetric(desc, kind, value, labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(desc, err)
	}
	return m
}
