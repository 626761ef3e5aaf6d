//go:build integration

package integration

import (
	"errors"
	"fmt"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// These tests keep the answers in docs/questions.md true.

func TestPruneSparesWhatRuns(t *testing.T) {
	pod := node.NewPod(t)
	image := testnode.BuildImage(t, "unused", "ENV UNUSED=1")
	server, job := pod.Run(t, "server", testnode.Idle), pod.Run(t, "job", "echo finished")
	job.Wait(t)
	testnode.Docker(t, "system", "prune", "--all", "--force")
	testnode.Eventually(t, func() error {
		_, err := node.Runtime.ContainerStatus(t.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: job.ID})
		return errors.Join(testnode.Is("the finished container is gone", err != nil, true), testnode.Is("the unused image is gone", node.Image(t, image) == nil, true))
	})
	testnode.Equal(t, "the pod", pod.Status(t).GetState(), runtimeapi.PodSandboxState_SANDBOX_READY)
	testnode.Equal(t, "the running container", server.Exec(t, "echo alive"), "alive")
}

func TestDockersDefaultUlimitsReachPods(t *testing.T) {
	useDockerConfig(t, map[string]any{"default-ulimits": map[string]any{"nofile": map[string]any{"Name": "nofile", "Soft": 2345, "Hard": 2345}}})
	const script = "echo $(ulimit -Sn) $(ulimit -Hn)"
	pod := node.NewPod(t)
	testnode.Equal(t, "a container's limits", outputOf(t, pod, "job", script, nil), "2345 2345")
	testnode.Equal(t, "a probe's limits", pod.Run(t, "server", testnode.Idle).Exec(t, script), "2345 2345")
}

func TestAnImageWhoseEtcIsALink(t *testing.T) {
	const image = "docker.io/library/linked-etc:latest"
	node.Pull(t, testnode.Busybox)
	testnode.Command(t, "sh", "-ec", `cd "$0"; id=$(docker create `+testnode.Busybox+`); docker export $id | tar -x; docker rm $id
		mv etc real-etc; ln -s real-etc etc; tar -c . | docker import - `+image, t.TempDir())
	t.Cleanup(func() { testnode.Docker(t, "rmi", image) })
	pod := node.NewPod(t)
	config := testnode.ContainerConfig("app", "echo $(stat -c %F /etc) $(ls /etc) and $(ls /real-etc/passwd)")
	config.Image.Image = image
	testnode.Equal(t, "what the container sees", pod.Start(t, config).Output(t), "directory hostname hosts mtab resolv.conf and /real-etc/passwd")
	config.Metadata.Name, config.Linux.SecurityContext.RunAsUsername = "named", "www-data"
	_, err := pod.TryCreate(t, config)
	testnode.Contains(t, "the refusal of a user's name", fmt.Sprint(err), "www-data")
}
