//go:build integration

package dashboards

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func timeout() string { return fmt.Sprint("--timeout=", 8*testnode.Timeout) }

// containerCgroup finds the id in the cgroup of a sandbox or a container, under either driver.
var containerCgroup = regexp.MustCompile(`^/kubepods.*[/-]([0-9a-f]{64})(\.scope)?$`)

var kubectl = testnode.Kubectl

// create creates objects, and removes them with their pods when the test ends.
func create(t testnode.T, manifests ...string) {
	t.Helper()
	cmd := exec.Command("kubectl", "create", "--validate=false", "--filename=-")
	cmd.Stdin = strings.NewReader(strings.Join(manifests, "\n---\n"))
	_, err := testnode.Output(cmd)
	testnode.Must(t, err)
	t.Cleanup(func() {
		kubectl(t, "delete", "deployments,jobs", "--all")
		kubectl(t, "delete", "pods", "--all", "--wait=false")
		testnode.Within(t, 5*testnode.Timeout, func() error {
			// A pod with no grace period leaves the API at once, while the node may be busy with it for much longer.
			ready, err := node.Runtime.ListPodSandbox(context.Background(), &runtimeapi.ListPodSandboxRequest{
				Filter: &runtimeapi.PodSandboxFilter{State: &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY}},
			})
			return errors.Join(err,
				testnode.Is("the pods left", kubectl(t, "get", "pods", "--output=name"), ""), testnode.Is("the ready sandboxes", len(ready.GetItems()), 0))
		})
	})
}

// podSpec has one container, called app. More holds more of that container's fields.
func podSpec(script, restartPolicy, more string) string {
	return fmt.Sprintf(`{nodeName: node, terminationGracePeriodSeconds: 0, automountServiceAccountToken: false, restartPolicy: %s,
  containers: [{name: app, image: %q, command: [sh, -c, %q], %s}]}`, restartPolicy, testnode.Busybox, script, more)
}

func pod(name, script, more string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: %s}\nspec: %s", name, strings.Replace(podSpec(script, "Always", more), "Seconds: 0", "Seconds: 1", 1))
}

func runPods(t testnode.T, manifests ...string) {
	t.Helper()
	create(t, manifests...)
	kubectl(t, "wait", "pods", "--all", "--for=condition=Ready", timeout())
}

func fetch(url string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), testnode.Timeout/2)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s: %s", url, reply.Status, body)
	}
	return string(body), err
}

func askKubelet(path string) (string, error) { return fetch("http://" + cluster.KubeletAddress + path) }

// scrape returns the samples of one of the kubelet's pages.
func scrape(path string) (samples model.Vector, err error) {
	page, err := askKubelet(path)
	decoder := expfmt.SampleDecoder{Dec: expfmt.NewDecoder(strings.NewReader(page), expfmt.NewFormat(expfmt.TypeTextPlain)), Opts: &expfmt.DecodeOptions{}}
	for err == nil {
		var family model.Vector
		err = decoder.Decode(&family)
		samples = append(samples, family...)
	}
	if errors.Is(err, io.EOF) {
		return samples, nil
	}
	return nil, err
}

// where returns the samples of a metric that have all the labels.
func where(samples model.Vector, name model.LabelValue, labels model.LabelSet) (found model.Vector) {
	for _, s := range samples {
		if has := model.LabelSet(s.Metric); has[model.MetricNameLabel] == name && has.Merge(labels).Equal(has) {
			found = append(found, s)
		}
	}
	return found
}

func oneBetween(what string, got model.Vector, least, most float64) error {
	if len(got) != 1 || !(float64(got[0].Value) >= least && float64(got[0].Value) <= most) {
		return fmt.Errorf("%s: got [%v], want one value from %v to %v", what, got, least, most)
	}
	return nil
}

type summary struct {
	Node struct {
		Rlimit struct{ Maxpid, Curproc int }
	}
	Pods []podSummary
}

type podSummary struct {
	PodRef       struct{ Name string }
	Network      struct{ RxBytes float64 }
	ProcessStats struct {
		Count int `json:"process_count"`
	} `json:"process_stats"`
}

func readSummary() (s summary, err error) {
	page, err := askKubelet("/stats/summary")
	if err == nil {
		err = json.Unmarshal([]byte(page), &s)
	}
	return s, err
}

func (s summary) pod(name string) podSummary {
	for _, p := range s.Pods {
		if p.PodRef.Name == name {
			return p
		}
	}
	return podSummary{}
}

// nameless lists the cgroups of sandboxes and containers whose rows name no pod or no image.
func nameless(samples model.Vector) (cgroups []model.LabelValue) {
	for _, s := range where(samples, "container_start_time_seconds", nil) {
		if m := s.Metric; containerCgroup.MatchString(string(m["id"])) && (m["pod"] == "" || m["namespace"] == "" || m["image"] == "") {
			cgroups = append(cgroups, m["id"])
		}
	}
	return cgroups
}

// awaitLabelled waits until each running pod, of which there are so many, has a row for its container and one for its network.
func awaitLabelled(t testnode.T, count int) {
	t.Helper()
	testnode.Eventually(t, func() error {
		pods := strings.Fields(kubectl(t, "get", "pods", "--field-selector=status.phase=Running", "--output=jsonpath={.items[*].metadata.name}"))
		samples, err := scrape("/metrics/cadvisor")
		errs := []error{err, testnode.Is("running pods", len(pods), count), testnode.Is("nameless cgroups", fmt.Sprint(nameless(samples)), "[]")}
		for _, name := range pods {
			of := model.LabelSet{"namespace": "default", "pod": model.LabelValue(name)}
			errs = append(errs,
				oneBetween(name+"'s working set", where(samples, "container_memory_working_set_bytes", of.Merge(model.LabelSet{"container": "app", "image": testnode.Busybox})), 1, 1e9),
				oneBetween(name+"'s network", where(samples, "container_network_transmit_packets_total", of.Merge(model.LabelSet{"interface": "eth0"})), 0, 1e9))
		}
		return errors.Join(errs...)
	})
}
