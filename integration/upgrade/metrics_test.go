//go:build integration

package upgrade

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const metricsAddress = "127.0.0.1:9753"

func TestMetricsRemain(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release Release) {
		released := map[string]bool{}
		if !t.Run("release", func(t *testing.T) {
			exercise(t, release.programs())
			// These are the last to appear, since they are measured in the background.
			testnode.Eventually(t, func() error {
				released = metricFacts(t)
				return wantFacts(released, "container_fs_usage_bytes is scraped", "dockshim_runtime_memory_usage_bytes is scraped")
			})
			testnode.Must(t, wantFacts(released, "dockshim_rpc_errors_total is scraped",
				"dockshim_docker_request_errors_total is scraped", "dockshim_cni_errors_total is scraped"))
		}) {
			return
		}
		t.Run("today", func(t *testing.T) {
			exercise(t, today)
			testnode.Within(t, settling, func() error { return wantFacts(metricFacts(t), slices.Sorted(maps.Keys(released))...) })
		})
	})
}

// exercise starts dockshim, and brings about what each of its series counts: some appear only then.
func exercise(t *testing.T, programs string) {
	startAfresh(t, programs, "--metrics-bind-addr="+metricsAddress, "--runtime-cgroups=/runtime")
	pod := node.RunPod(t, podConfig(t, "metered"))
	pod.Start(t, containerConfig(pod, "app", testnode.Idle)).Exec(t, "dd if=/dev/zero of=/file bs=1M count=1 conv=fsync")

	if _, err := node.Images.PullImage(t.Context(), &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: "registry.k8s.io/absent:1"}}); err == nil {
		t.Fatal("pulled an image that doesn't exist")
	}
	// The bridge plugin refuses to add a pod with this MTU, but can still delete it.
	testnode.WriteFile(t, testnode.CNIConfigFile, strings.Replace(testnode.CNIConfig, `"isGateway"`, `"mtu": 1, "isGateway"`, 1))
	defer testnode.WriteFile(t, testnode.CNIConfigFile, testnode.CNIConfig)
	if _, err := node.TryRunPod(t, podConfig(t, "refused"), ""); err == nil {
		t.Fatal("ran a pod on a broken network")
	}
}

// metricFacts lists, as sentences, what a dashboard relies on: each metric's name, type and label names.
func metricFacts(t *testing.T) map[string]bool {
	facts := map[string]bool{}
	descriptors, err := node.Runtime.ListMetricDescriptors(t.Context(), &runtimeapi.ListMetricDescriptorsRequest{})
	testnode.Must(t, err)
	for _, descriptor := range descriptors.GetDescriptors() {
		facts[descriptor.GetName()+" is described to the kubelet"] = true
		for _, label := range descriptor.GetLabelKeys() {
			facts[descriptor.GetName()+" is described to the kubelet with the label "+label] = true
		}
	}

	parser := expfmt.NewTextParser(model.LegacyValidation)
	page, err := httpGet("http://" + metricsAddress + "/metrics")
	testnode.Must(t, err)
	families, err := parser.TextToMetricFamilies(strings.NewReader(page))
	testnode.Must(t, err)
	for name, family := range families {
		facts[name+" is scraped"] = true
		facts[fmt.Sprint(name, " is scraped as a ", family.GetType())] = true
		for _, metric := range family.GetMetric() {
			for _, label := range metric.GetLabel() {
				facts[name+" is scraped with the label "+label.GetName()] = true
			}
		}
	}
	return facts
}

func wantFacts(facts map[string]bool, wanted ...string) error {
	if missing := slices.DeleteFunc(wanted, func(fact string) bool { return facts[fact] }); len(missing) > 0 {
		return fmt.Errorf("these should be true:\n%s", strings.Join(missing, "\n"))
	}
	return nil
}

func httpGet(url string) (string, error) {
	client := http.Client{Timeout: testnode.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return string(body), errors.Join(err, testnode.Is("the status of "+url, reply.StatusCode, http.StatusOK))
}
