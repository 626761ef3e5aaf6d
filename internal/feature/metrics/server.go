package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/exporter-toolkit/web"
	"k8s.io/klog/v2"
)

// clientTimeout ends a client that stalls, which would keep one of the few places for scrapes.
const clientTimeout = time.Minute

// Handler serves /metrics, /healthz and /readyz.
func Handler(s Sources) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(s.collectReport), prometheus.CollectorFunc(s.collectRuntime))
	for _, t := range []timings{s.Calls.rpc, s.Calls.docker, s.Calls.cni} {
		registry.MustRegister(t.seconds, t.errors)
	}
	registry.MustRegister(s.Pulls.active, s.Pulls.ended, s.Pulls.failures, s.Pulls.bytes, s.Pulls.rate)
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", scraper{s.Samples, registry, make(chan struct{}, maxScrapes)})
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

// Serve serves HTTP until ctx ends, and closes the listener. With the path of a
// web config file that has passed CheckWebConfig, it serves HTTPS only.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, webConfig string) error {
	if webConfig != "" {
		handler = onlyOverTLS(handler)
	}
	server := &http.Server{Handler: handler, ReadTimeout: clientTimeout, WriteTimeout: clientTimeout, ErrorLog: klog.NewStandardLogger("WARNING")}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	logger := slog.New(logr.ToSlogHandler(klog.Background().V(2))) // errors show at any level
	if err := web.Serve(listener, server, &web.FlagConfig{WebConfigFile: &webConfig}, logger); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve HTTP at %s: %w", listener.Addr(), err)
	}
	return nil
}
