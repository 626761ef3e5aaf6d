package metrics

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/dockshim/dockshim/internal/core/image"
)

func TestPodsCannotMakeSeriesWithoutEnd(t *testing.T) {
	pulls, registry, reply := NewPulls(), prometheus.NewRegistry(), httptest.NewRecorder()
	for i := range maxRegistries + 10 {
		pulls.Begin(fmt.Sprint("registry", i)).End(fmt.Errorf("policy: %w", image.ErrRejected))
	}
	pulls.Begin("registry0").End(nil)
	registry.MustRegister(pulls.ended, pulls.failures)
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
	for text, want := range map[string]int{
		"dockshim_image_pulls_total{":                                             maxRegistries + 1,
		`dockshim_image_pulls_total{registry="registry0"} 2`:                      1,
		`dockshim_image_pull_failures_total{kind="rejected",registry="other"} 10`: 1,
	} {
		if got := strings.Count(reply.Body.String(), text); got != want {
			t.Errorf("%d lines have %s, want %d", got, text, want)
		}
	}
}
