// Demo runs one pod on dockshim in a throw-away node, and shows what crictl and the kernel say of it.
package main

import (
	"errors"
	"fmt"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const runtimeCgroup = "/runtime"

// The distribution's Docker only has to be unpacked, where Docker 29 takes minutes to build.
var node = testnode.New(testnode.Config{Setup: testnode.Distro, Flags: []string{"--runtime-cgroups=" + runtimeCgroup}})

func main() { node.Run(demo) }

func demo(t testnode.T) {
	config := testnode.PodConfig(t)
	config.Metadata.Name = "demo"
	pod := node.RunPod(t, config)
	run := func(name, script string) *testnode.Container {
		container := testnode.ContainerConfig(name, script)
		container.Labels = map[string]string{"io.kubernetes.pod.name": "demo", "io.kubernetes.pod.namespace": "default"}
		return pod.Start(t, container)
	}
	job := run("job", "dd if=/dev/zero of=/result bs=1M count=5")
	// dd holds its 20 MiB buffer for as long as nobody reads the pipe.
	server := run("server", "dd if=/dev/zero of=/cache bs=1M count=1; dd if=/dev/zero bs=20M count=1 | sleep 86400")
	job.Wait(t)
	for _, c := range []*testnode.Container{job, server} {
		testnode.Eventually(t, func() error { return measured(t, c) })
	}

	show(t, "crictl ps -a")
	show(t, "crictl stats -a")
	cgroups := fmt.Sprintf("/proc/%d/cgroup", node.Dockerd.PID())
	testnode.Eventually(t, func() error {
		if !strings.Contains(testnode.ReadFile(t, cgroups), ":"+runtimeCgroup+"\n") {
			return errors.New("dockerd is not in " + runtimeCgroup)
		}
		return nil
	})
	show(t, "grep -E ':memory:|^0::' /proc/$(cat /run/docker.pid)/cgroup")
}

// measured returns nil once dockshim has sized the container's writable layer, which it does in the background.
func measured(t testnode.T, c *testnode.Container) error {
	resp, err := node.Runtime.ContainerStats(t.Context(), &runtimeapi.ContainerStatsRequest{ContainerId: c.ID})
	if err == nil && resp.GetStats().GetWritableLayer().GetUsedBytes().GetValue() < 1<<20 {
		err = errors.New("the writable layer has not been measured")
	}
	return err
}

func show(t testnode.T, command string) {
	// crictl stats clears the screen first.
	out := strings.NewReplacer("\x1b[2J", "", "\x1b[H", "").Replace(testnode.Command(t, "sh", "-c", command))
	fmt.Printf("\n$ %s\n%s\n", command, out)
}
