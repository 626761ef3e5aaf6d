package metrics

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/stats"
)

const (
	// maxScrapes bounds the memory that callers can tie up: a scrape is built whole before it is sent.
	maxScrapes    = 4
	scrapeTimeout = 30 * time.Second
	// clientTimeout ends a client that stalls, which would keep one of those places.
	clientTimeout = time.Minute
)

// Handler serves /metrics, /healthz and /readyz.
func Handler(s Sources) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(s.own()...)
	registry.MustRegister(newContainers(s.Samples), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: klog.NewStandardLogger("ERROR"), ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: maxScrapes,
	}))
	// Health doesn't depend on Docker: restarting dockshim would not bring that back.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := s.Report().Outage; err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

// Profiles serves Go's profiles under /debug/pprof/.
func Profiles() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

// Serve serves HTTP until ctx ends, and closes the listener.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadTimeout: clientTimeout, WriteTimeout: clientTimeout, ErrorLog: klog.NewStandardLogger("WARNING")}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve HTTP at %s: %w", listener.Addr(), err)
	}
	return nil
}

// containers presents the series of package stats to Prometheus.
type containers struct {
	samples func(context.Context, func(stats.Sample)) error
	descs   map[string]*prometheus.Desc
}

func newContainers(samples func(context.Context, func(stats.Sample)) error) containers {
	c := containers{samples, map[string]*prometheus.Desc{}}
	for _, d := range stats.Descriptors() {
		c.descs[d.GetName()] = prometheus.NewDesc(d.GetName(), d.GetHelp(), d.GetLabelKeys(), nil)
	}
	return c
}

func (c containers) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c containers) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	err := c.samples(ctx, func(s stats.Sample) {
		kind := prometheus.GaugeValue
		if s.Type == runtimeapi.MetricType_COUNTER {
			kind = prometheus.CounterValue
		}
		out <- metric(c.descs[s.Name], kind, s.Value, s.LabelValues...)
	})
	if err != nil {
		klog.ErrorS(err, "A scrape ended before it had read every pod")
	}
}
