//go:build integration

package integration

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// A shim runs in the bundle of its first container, which containerd deletes when that one exits.
func TestAPodOutlivesItsFirstContainer(t *testing.T) {
	withHolderProcesses(t)
	podOf := func(t *testing.T, handler string) (*testnode.Pod, *testnode.Container) {
		pod, err := node.TryRunPod(t, testnode.PodConfig(t), handler)
		testnode.Must(t, err)
		first, second := pod.Run(t, "first", testnode.Idle), pod.Run(t, "second", testnode.Idle)
		testnode.Equal(t, "they share a shim", testnode.ShimOf(t, first.ID) == testnode.ShimOf(t, second.ID), node.Dockerd.HasAPI(t, "1.43"))
		first.Remove(t)
		return pod, second
	}

	t.Run("a runtime that is a shell script", func(t *testing.T) {
		pod, second := podOf(t, tracedRuntime)
		third := pod.Run(t, "third", "echo hello")
		third.Wait(t)
		testnode.Equal(t, "both streams of a log", testnode.Command(t, "cut", "-d ", "-f2-", third.LogPath), "stdout F hello")
		testnode.Equal(t, "both streams of an exec", testnode.Command(t, "sh", "-c", "docker exec "+second.ID+" echo hello 2>&1"), "hello")
		testnode.Contains(t, "docker top", testnode.Docker(t, "top", second.ID), "sleep 86400")
	})

	// The wrapper mounts an overlay for an image volume where Docker has none, and for a user namespace on most kernels.
	// No Docker here both shares shims and lacks image volumes, so the test gives the container the edits that it would have there.
	t.Run("an overlay that the wrapper mounts", func(t *testing.T) {
		pod, _ := podOf(t, "")
		layer := t.TempDir()
		testnode.WriteFile(t, layer+"/file", "from the layer")
		config := testnode.ContainerConfig("third", "cat /volume/file")
		config.Mounts = []*runtimeapi.Mount{{HostPath: t.TempDir(), ContainerPath: "/volume"}}
		third := pod.Create(t, config)

		path, edits := filepath.Join(editsDir, third.ID, "edits.json"), map[string]json.RawMessage{}
		testnode.Must(t, json.Unmarshal([]byte(testnode.ReadFile(t, path)), &edits))
		edits["mounts"] = json.RawMessage(`{"/volume": {"layers": ["` + layer + `"]}}`)
		text, err := json.Marshal(edits)
		testnode.Must(t, err)
		testnode.Must(t, os.WriteFile(path, text, 0o600))

		testnode.Must(t, third.TryStart(t))
		testnode.Equal(t, "the volume's file", third.Output(t), "from the layer")
	})
}
