//go:build integration

package upgrade

import (
	"os"
	"testing"

	"github.com/containerd/nri/pkg/api"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/nriplugin"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// Release fa87c66 left CDI devices to Docker, and gave the runtime Docker's own bundle in a user namespace too.
func TestTodaysWrapperServesEarlierEdits(t *testing.T) {
	const cdiFile = "/etc/cdi/gadget.json"
	testnode.WriteFile(t, cdiFile, `{"cdiVersion": "0.6.0", "kind": "example.com/gadget", "devices": [{"name": "first", "containerEdits": {"env": ["GADGET=first"]}}]}`)
	t.Cleanup(func() { testnode.Must(t, os.Remove(cdiFile)) })
	startAfresh(t, Release{Commit: "fa87c66"}.programs(), "--pod-holder=process")
	plugin := nriplugin.Connect(t, testnode.NRISocket, "test", nriplugin.Answers{Adjust: func(_ *api.Container, a *api.ContainerAdjustment) {
		a.AddEnv("ADDED", "yes")
		a.RemoveMount("/config")
	}})
	pod := node.RunPod(t, testnode.WithOwnUsers(podConfig(t, "own-users"), 1<<20))
	want, devices := "yes 1048576", []*runtimeapi.CDIDevice{}
	if node.Dockerd.HasAPI(t, "1.50") { // Docker 28.2 is the first with CDI on by default.
		want, devices = want+" first", append(devices, &runtimeapi.CDIDevice{Name: "example.com/gadget=first"})
	}
	create := func(name string) *testnode.Container {
		config := containerConfig(pod, name, testnode.Idle)
		config.CDIDevices = devices
		return pod.Create(t, config)
	}
	running, unstarted := create("running"), create("unstarted")
	testnode.Must(t, running.TryStart(t))
	plugin.Stop()

	install(t, today)
	node.Shim.Restart(t, "--pod-holder=process")
	testnode.Must(t, unstarted.TryStart(t))
	const script = `echo $ADDED $(awk '{ print $2 }' /proc/self/uid_map) $GADGET $(cat /config 2>/dev/null)`
	for _, c := range []*testnode.Container{running, unstarted} {
		resize(t, c, 96*mebibyte)
		testnode.Equal(t, "what a probe sees", c.Exec(t, script), want)
		testnode.Equal(t, "what an exec sees", testnode.Crictl(t, "exec", c.ID, "sh", "-c", script), want)
	}
	pod.Remove(t)
	testnode.Equal(t, "what is left of them", testnode.Command(t, "find", "/run/dockshim/hook", "-name", running.ID, "-o", "-name", unstarted.ID), "")
}
