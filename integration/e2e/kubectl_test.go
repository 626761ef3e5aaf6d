//go:build integration

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const timeout = "--timeout=3m"

var kubectl = testnode.Kubectl

func tryKubectl(args ...string) (string, error) {
	return testnode.Output(exec.Command("kubectl", args...))
}

// shorthand is what a manifest may use for an image and for a command that idles until it is stopped.
var shorthand = strings.NewReplacer("$BUSYBOX", testnode.Busybox, "$NGINX", testnode.Nginx, "$IDLE", `[sh, -c, "`+testnode.Idle+`"]`)

// create creates an object, and deletes it when the test ends. It returns the object as kubectl names it.
func create(t *testing.T, manifest string) string {
	t.Helper()
	node.Watch(t)
	cmd := exec.Command("kubectl", "create", "--validate=false", "--output=name", "--filename=-")
	cmd.Stdin = strings.NewReader(shorthand.Replace(manifest))
	object, err := testnode.Output(cmd)
	testnode.Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			description, _ := tryKubectl("describe", object)
			t.Logf("%s", description)
		}
		kubectl(t, "delete", object, "--cascade=foreground", "--ignore-not-found", timeout)
	})
	return object
}

// pod is a pod's name.
type pod string

// createPod creates a pod from the lines of its spec.
func createPod(t *testing.T, name pod, spec string) pod {
	t.Helper()
	create(t, "apiVersion: v1\nkind: Pod\nmetadata: {name: "+string(name)+"}\nspec:\n  terminationGracePeriodSeconds: 2"+strings.ReplaceAll(spec, "\n", "\n  "))
	return name
}

// runPod is createPod, followed by a wait until the pod is ready.
func runPod(t *testing.T, name pod, spec string) pod {
	t.Helper()
	createPod(t, name, spec).awaitReady(t)
	return name
}

func (p pod) object() string { return "pod/" + string(p) }

func (p pod) awaitReady(t *testing.T) {
	t.Helper()
	kubectl(t, "wait", p.object(), "--for=condition=Ready", timeout)
}

// await waits until a field of the pod has a value.
func (p pod) await(t *testing.T, field, value string) {
	t.Helper()
	kubectl(t, "wait", p.object(), "--for=jsonpath={"+field+"}="+value, timeout)
}

func (p pod) get(t *testing.T, field string) string {
	t.Helper()
	return kubectl(t, "get", p.object(), "--output=jsonpath={"+field+"}")
}

// exec runs a shell script in the pod's first container.
func (p pod) exec(t *testing.T, script string) string {
	t.Helper()
	return kubectl(t, "exec", p.object(), "--", "sh", "-c", script)
}

func (p pod) awaitLog(t *testing.T, text string) {
	t.Helper()
	testnode.Eventually(t, func() error {
		log, err := tryKubectl("logs", p.object())
		return errors.Join(err, testnode.Is("the log holds "+text, strings.Contains(log, text), true))
	})
}

// restart ends the pod's idling first container, and waits until its second attempt runs.
func (p pod) restart(t *testing.T) {
	t.Helper()
	testnode.Crictl(t, "stop", "--timeout=10", p.containerID(t))
	p.await(t, ".status.containerStatuses[0].restartCount", "1")
	p.await(t, ".status.containerStatuses[0].ready", "true")
}

// resize changes the limits of the container named app in place, and waits until the status says so.
func (p pod) resize(t *testing.T, cpu, memory string) {
	t.Helper()
	subresource := "resize"
	if cluster.Minor(t) < 32 {
		subresource = ""
	}
	kubectl(t, "patch", p.object(), "--subresource="+subresource, "--patch",
		`{"spec": {"containers": [{"name": "app", "resources": {"limits": {"cpu": "`+cpu+`", "memory": "`+memory+`"}}}]}}`)
	p.await(t, ".status.containerStatuses[0].resources.limits.memory", memory)
	p.await(t, ".status.containerStatuses[0].resources.limits.cpu", cpu)
}

func (p pod) containerID(t *testing.T) string {
	t.Helper()
	_, id, _ := strings.Cut(p.get(t, ".status.containerStatuses[0].containerID"), "://")
	return id
}

// pid returns the id of the first process of the pod's first container.
func (p pod) pid(t *testing.T) int {
	t.Helper()
	pid, err := strconv.Atoi(testnode.Crictl(t, "inspect", "--output=go-template", "--template={{.info.pid}}", p.containerID(t)))
	testnode.Must(t, err)
	return pid
}

// limitsScript prints a container's memory limit and CPU quota, as the kernel has them.
const limitsScript = `cd /sys/fs/cgroup; echo $(cat memory.max || cat memory/memory.limit_in_bytes) $(cut -d' ' -f1 cpu.max || cat cpu/cpu.cfs_quota_us)`

func awaitPage(t *testing.T, address, text string) {
	t.Helper()
	testnode.Eventually(t, func() error {
		page, err := fetch("http://" + address)
		return errors.Join(err, testnode.Is("the page at "+address, strings.TrimSpace(page), text))
	})
}

func fetch(url string) (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 30 * time.Second}
	resp, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s: %s", url, resp.Status, body)
	}
	return string(body), err
}
