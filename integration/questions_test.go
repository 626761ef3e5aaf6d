//go:build integration

package integration

import (
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// These tests keep the answers in docs/troubleshooting.md true.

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
	pod := node.NewPod(t)
	config := testnode.ContainerConfig("app", "echo $(stat -c %F /etc) $(ls /etc) and $(ls /real-etc/passwd)")
	config.Image.Image = image
	testnode.Equal(t, "what the container sees", pod.Start(t, config).Output(t), "directory hostname hosts mtab resolv.conf and /real-etc/passwd")
}
