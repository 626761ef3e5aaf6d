//go:build integration

package features

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/containerd/nri/pkg/api"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/nriplugin"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	containerClass = "io.kubernetes.cri.blockio-class"
	podClass       = "blockio.resources.beta.kubernetes.io/pod"
	namedClass     = "blockio.resources.beta.kubernetes.io/container."
)

// writeClasses names a disk of the machine. Only the test's containers are ever throttled on it.
func writeClasses(t testnode.T) {
	disk := testnode.Shell(t, `lsblk --nodeps --noheadings --output PATH,TYPE | awk '$2 == "disk" && !found++ { print $1 }'`)
	testnode.WriteFile(t, classesFile, fmt.Sprintf(`Classes:
  slow:
    - {Devices: [%s], ThrottleReadBps: 50M, ThrottleWriteIOPS: 5k}
  fast:
    - {Devices: [%[1]s], ThrottleReadBps: 200Mi}
`, disk))
}

// The throttles of each class: bytes read, and writes, in a second.
const slow, fast, unthrottled = "50000000 5000", "209715200", ""

func throttles(t *testing.T, c *testnode.Container) string {
	return c.Exec(t, pick(cgroupV2(), `echo $(grep -Eo '=[0-9]+' /sys/fs/cgroup/io.max | tr -d =)`,
		`cd /sys/fs/cgroup/blkio; echo $(cut -d' ' -f2 blkio.throttle.read_bps_device blkio.throttle.write_iops_device)`))
}

func TestBlockIOClassesFromAnnotations(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		config := podConfig(t)
		config.Annotations = map[string]string{podClass: "slow", namedClass + "named": "fast", namedClass + "exempt": "", namedClass + "typo": "fsat"}
		pod := r.RunPod(t, config)
		own := inPod(pod, "own", testnode.Idle)
		own.Annotations = map[string]string{containerClass: "fast"}
		testnode.Equal(t, "a container with a class of its own", throttles(t, pod.Start(t, own)), fast)
		testnode.Equal(t, "one that the pod names", throttles(t, pod.Run(t, "named", testnode.Idle)), fast)
		testnode.Equal(t, "one that it exempts", throttles(t, pod.Run(t, "exempt", testnode.Idle)), unthrottled)
		r.wantError(t, errorOf(pod.TryCreate(t, inPod(pod, "typo", "true"))), `"fsat"`, `["fast" "slow"]`)

		other := pod.Run(t, "other", testnode.Idle)
		testnode.Equal(t, "any other", throttles(t, other), slow)
		_, err := r.Runtime.UpdateContainerResources(t.Context(), &runtimeapi.UpdateContainerResourcesRequest{
			ContainerId: other.ID, Linux: &runtimeapi.LinuxContainerResources{CpuShares: 512},
		})
		testnode.Must(t, err)
		testnode.Equal(t, "after a resize", throttles(t, other), slow)
	})
}

func TestBlockIOClassesFromAPlugin(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		nriplugin.Connect(t, r.nriSocket, "classes", nriplugin.Answers{Adjust: func(c *api.Container, a *api.ContainerAdjustment) {
			a.SetLinuxBlockIOClass(strings.TrimPrefix(c.GetName(), "none"))
		}})
		config := podConfig(t)
		config.Annotations = map[string]string{podClass: "slow"}
		pod := r.RunPod(t, config)
		testnode.Equal(t, "the plugin's class, in place of the pod's", throttles(t, pod.Run(t, "fast", testnode.Idle)), fast)
		testnode.Equal(t, "its empty class", throttles(t, pod.Run(t, "none", testnode.Idle)), unthrottled)
		r.wantError(t, errorOf(pod.TryCreate(t, inPod(pod, "absent", "true"))), `"absent"`)
	})
}

func TestANodeWithoutBlockIOClasses(t *testing.T) {
	config := podConfig(t)
	config.Annotations = map[string]string{podClass: "slow"}
	pod := node.RunPod(t, config)
	node.Shim.Use(t, "--blockio-config-file=")
	dockshim().wantError(t, createIn(t, pod), `"slow"`, "--blockio-config-file")
	node.Shim.Use(t, "--blockio-config-file=", "--ignore-blockio-not-enabled-errors")
	testnode.Equal(t, "the throttles", throttles(t, pod.Run(t, "app", testnode.Idle)), unthrottled)
}

func TestABadFileOfClassesIsRefused(t *testing.T) {
	dir := t.TempDir()
	testnode.WriteFile(t, dir+"/config.yaml", "blockio-config-file: "+dir+"/classes.yaml\n")
	for text, cause := range map[string]string{
		"Classes: {slow: [{Devices: [/dev/null], ThrottleReadBps: quick}]}": "quick",
		"Classes: {slow: [{ThrottleReadBsp: 1M}]}":                          "ThrottleReadBsp",
		"Classes: {slow: [{Weight: 5000}]}":                                 "5000",
	} {
		testnode.WriteFile(t, dir+"/classes.yaml", text)
		_, err := testnode.Output(exec.Command("dockshim", "--config="+dir+"/config.yaml"))
		dockshim().wantError(t, err, "config.yaml: line 1", "classes.yaml", cause)
	}
}
