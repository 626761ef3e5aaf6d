//go:build integration

package integration

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestPullMetrics(t *testing.T) {
	const layer = 4 * mebibyte // Its noise grows a little when it is compressed.
	node.Shim.Use(t, "--metrics-bind-addr="+metricsAddress)
	pull := func(image string) error {
		_, err := node.Images.PullImage(t.Context(), &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: image}})
		return err
	}
	registryOf := func(image string) string { return "registry=" + strings.Split(image, "/")[0] }
	wantDone := func(image string, pulls float64) {
		t.Helper()
		s, _ := scrapeMetrics(t)
		testnode.Must(t, errors.Join(
			s.within(0, 0, "dockshim_image_pulls_active", registryOf(image)),
			s.within(pulls, pulls, "dockshim_image_pulls_total", registryOf(image)),
			s.within(layer, layer+16<<10, "dockshim_image_pull_bytes_total", registryOf(image)),
			s.within(1, 1, "dockshim_image_pull_throughput_bytes_per_second", registryOf(image))))
	}

	goOn, ended := make(chan struct{}), make(chan error)
	halting := pacedImage(t, func(r *http.Request, piece int) {
		if piece == 20 {
			select {
			case <-goOn:
			case <-r.Context().Done():
			}
		}
	})
	go func() { ended <- pull(halting) }()
	testnode.Eventually(t, func() error {
		s, _ := scrapeMetrics(t)
		return errors.Join(s.within(1, 1, "dockshim_image_pulls_active", registryOf(halting)), s.within(1, layer/2, "dockshim_image_pull_bytes_total", registryOf(halting)))
	})
	close(goOn)
	testnode.Must(t, <-ended)
	wantDone(halting, 1)
	testnode.Must(t, pull(halting)) // It downloads nothing, so it has no rate.
	wantDone(halting, 2)

	quick := pacedImage(t, func(*http.Request, int) {})
	testnode.Must(t, pull(quick))
	wantDone(quick, 1)

	absent := frontRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) { registry.ServeHTTP(w, r) }) + "/absent:1"
	testnode.Equal(t, "the pull of an absent image fails", pull(absent) != nil, true)
	s, _ := scrapeMetrics(t)
	testnode.Must(t, s.within(1, 1, "dockshim_image_pull_failures_total", registryOf(absent), "kind=not_found"))
	testnode.Equal(t, "the series of failures", len(s["dockshim_image_pull_failures_total"].GetMetric()), 1)
}
