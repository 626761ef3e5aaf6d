// Demo runs one pod on dockshim in a throw-away node, and shows what crictl and the kernel say of it.
// It then shows that neither the kubelet nor a user of Docker takes what is the other's.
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
	job := run("job", "dd if=/dev/zero of=/result bs=1M count=5 2>/dev/null; echo done")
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
	shareDocker(t, job)
}

func shareDocker(t testnode.T, job *testnode.Container) {
	const build = "my-app:dev"
	testnode.WriteFile(t, "/opt/my-app/Dockerfile", "FROM "+testnode.Busybox+"\nRUN echo hello >/greeting\n")
	show(t, "DOCKER_BUILDKIT=0 docker build --quiet --tag "+build+" /opt/my-app")
	node.Pull(t, testnode.Nginx) // As for a pod that has since gone.
	// Like the kubelet's collection, this removes each image that no pod uses and that is not pinned.
	show(t, "crictl rmi --prune")
	show(t, "docker system prune --force")
	show(t, "docker images --format '{{.Repository}}:{{.Tag}}'")
	show(t, "crictl ps -a --name job")
	show(t, "crictl logs "+job.ID[:13])

	testnode.Equal(t, "whether the build is there", node.Image(t, build) != nil, true)
	testnode.Equal(t, "whether the unused pod image is there", node.Image(t, testnode.Nginx) != nil, false)
	testnode.Equal(t, "Docker's copy of the job", testnode.Docker(t, "ps", "--all", "--quiet", "--filter", "id="+job.ID), "")
	testnode.Equal(t, "the job's end", job.Status(t).GetReason(), "Completed")
	testnode.Equal(t, "the job's log", job.Output(t), "done")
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
