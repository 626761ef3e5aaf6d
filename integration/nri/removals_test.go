//go:build integration

package nri

import (
	"fmt"
	"slices"
	"testing"

	"github.com/containerd/nri/pkg/api"

	"github.com/dockshim/dockshim/integration/internal/nriplugin"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// These run on dockshim alone: NRI's library keeps a lone removal of a variable or a device from containerd.
func TestAnAdjustmentThatOnlyRemoves(t *testing.T) {
	for _, c := range []change{
		{name: "the request's variable", adjust: func(a *adjustment) { a.RemoveEnv("ASKED") }, script: "echo ${ASKED-gone}"},
		{name: "Docker's variable", adjust: func(a *adjustment) { a.RemoveEnv("HOSTNAME") }, script: "grep -q HOSTNAME= /proc/$$/environ || echo gone"},
		{name: "a device", adjust: func(a *adjustment) { a.RemoveDevice("/dev/asked") }, script: "test -e /dev/asked || echo gone"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := dockshim()
			app, err := adjusted(t, r, c.script, c.adjust)
			testnode.Must(t, err)
			testnode.Must(t, app.TryStart(t))
			testnode.Equal(t, "what the container sees", app.Exec(t, "until [ -e /tmp/seen ]; do sleep 0.05; done; cat /tmp/seen"), "gone")
			testnode.Equal(t, "what a probe sees", app.Exec(t, c.script), "gone")
			testnode.Equal(t, "what an exec sees", r.exec(t, app, c.script), "gone")
		})
	}
}

func TestAPrivilegedContainerLosesADevice(t *testing.T) {
	const device = "/dev/kmsg"
	r := dockshim()
	plugin := r.connect(t, nriplugin.Answers{Adjust: func(_ *api.Container, a *adjustment) { a.RemoveDevice(device) }})
	podConfig, config := testnode.PodConfig(t), testnode.ContainerConfig("app", "test -e "+device+" || echo gone")
	podConfig.Linux.SecurityContext.Privileged, config.Linux.SecurityContext.Privileged = true, true
	pod := r.RunPod(t, podConfig)
	app, err := pod.TryCreate(t, config)
	if r.withoutHook() {
		testnode.Contains(t, "the refusal", fmt.Sprint(err), "NRI", "linux.devices")
		return
	}
	testnode.Must(t, err)
	for event, want := range map[string]bool{"CreateContainer": true, "PostCreateContainer": false} {
		devices := plugin.Await(t, uidOf(pod), event).Container.GetLinux().GetDevices()
		testnode.Equal(t, "it has the device at "+event, slices.ContainsFunc(devices, func(d *api.LinuxDevice) bool { return d.GetPath() == device }), want)
	}
	if node.Setup != testnode.Distro { // Docker 20.10 starts no privileged container if it lacks a capability itself.
		testnode.Must(t, app.TryStart(t))
		testnode.Equal(t, "the device", app.Output(t), "gone")
	}
}
