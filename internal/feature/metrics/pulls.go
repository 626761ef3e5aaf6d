package metrics

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/image"
)

const (
	// maxRegistries bounds the series that pods can make, by naming registries. Later ones are counted as otherRegistry.
	maxRegistries = 64
	otherRegistry = "other"
)

// Pulls records the pulls of images, by registry.
type Pulls struct {
	active                 *prometheus.GaugeVec
	ended, failures, bytes *prometheus.CounterVec
	rate                   *prometheus.HistogramVec
	registries             calls.Map[string, bool]
}

// NewPulls returns a record of no pulls.
func NewPulls() *Pulls {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: "dockshim_" + name, Help: help}, labels)
	}
	return &Pulls{
		active:   prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "dockshim_image_pulls_active", Help: "Pulls that are under way."}, []string{"registry"}),
		ended:    counter("image_pulls_total", "Pulls that have ended, well or not.", "registry"),
		failures: counter("image_pull_failures_total", "Pulls that failed.", "registry", "kind"),
		bytes:    counter("image_pull_bytes_total", "Bytes of layers downloaded, as the registry sent them.", "registry"),
		rate: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "dockshim_image_pull_throughput_bytes_per_second", Help: "Bytes downloaded over the time taken, for each successful pull that downloaded any.",
			Buckets: prometheus.ExponentialBuckets(64<<10, 4, 8),
		}, []string{"registry"}),
	}
}

// Begin records the start of a pull.
func (p *Pulls) Begin(registry string) image.PullMeter {
	p.registries.Change(func(known map[string]bool) {
		if !known[registry] && len(known) >= maxRegistries {
			registry = otherRegistry
		}
		known[registry] = true
	})
	p.active.WithLabelValues(registry).Inc()
	return &pull{pulls: p, registry: registry, start: time.Now()}
}

type pull struct {
	pulls    *Pulls
	registry string
	start    time.Time
	bytes    int64
}

func (p *pull) Downloaded(bytes int64) {
	p.bytes += bytes
	p.pulls.bytes.WithLabelValues(p.registry).Add(float64(bytes))
}

func (p *pull) End(err error) {
	p.pulls.active.WithLabelValues(p.registry).Dec()
	p.pulls.ended.WithLabelValues(p.registry).Inc()
	if err != nil {
		p.pulls.failures.WithLabelValues(p.registry, pullFailure(err)).Inc()
	} else if p.bytes > 0 {
		p.pulls.rate.WithLabelValues(p.registry).Observe(float64(p.bytes) / time.Since(p.start).Seconds())
	}
}

func pullFailure(err error) string {
	if errors.Is(err, image.ErrRejected) {
		return "rejected"
	}
	return kind(err)
}
