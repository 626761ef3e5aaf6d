//go:build integration

// Package nri connects plugins to dockshim and to containerd, and wants the same of both.
// A plugin hears of every pod on its node, so these tests are not parallel.
package nri

import (
	"testing"

	"github.com/containerd/nri/pkg/api"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/nriplugin"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const fixtures = "/var/lib/nri"

var (
	node = testnode.New(testnode.Config{Prepare: makeFixtures, Ready: func(t testnode.T) { peer = testnode.StartPeer(t) }})
	peer *testnode.Peer
)

func TestMain(m *testing.M) { node.Main(m) }

func makeFixtures(t testnode.T) {
	testnode.WriteFile(t, fixtures+"/asked/file", "the kubelet's")
	testnode.WriteFile(t, fixtures+"/added/file", "the plugin's")
	testnode.WriteFile(t, "/etc/cdi/gadget.json", `{"cdiVersion": "0.6.0", "kind": "example.com/gadget", "devices": [{"name": "first",
		"containerEdits": {"env": ["GADGET=first"], "deviceNodes": [{"path": "/dev/gadget", "hostPath": "/dev/zero"}]}}]}`)
}

// runtime is dockshim or containerd.
type runtime struct {
	*testnode.CRI
	name, socket string
}

func dockshim() runtime { return runtime{node.CRI, "dockshim", testnode.NRISocket} }

// onBoth runs a test on containerd first, so that what the test wants is known to be right.
func onBoth(t *testing.T, test func(*testing.T, runtime)) {
	for _, r := range []runtime{{peer.CRI, "containerd", testnode.PeerNRISocket}, dockshim()} {
		t.Run(r.name, func(t *testing.T) { test(t, r) })
	}
}

// withoutHook reports whether Docker's API is all that this runtime's pods have.
func (r runtime) withoutHook() bool { return r.name == "dockshim" && testnode.UsesPlain() }

func (r runtime) hasOldRunc() bool { return r.name == "dockshim" && node.Setup == testnode.Distro }

func (r runtime) connect(t *testing.T, answers nriplugin.Answers) *nriplugin.Plugin {
	t.Helper()
	return nriplugin.Connect(t, r.socket, "test", answers)
}

func (r runtime) resources(t *testing.T, c *testnode.Container, resources *runtimeapi.LinuxContainerResources) error {
	_, err := r.Runtime.UpdateContainerResources(t.Context(), &runtimeapi.UpdateContainerResourcesRequest{ContainerId: c.ID, Linux: resources})
	return err
}

func uidOf(pod *testnode.Pod) string { return pod.Config.GetMetadata().GetUid() }

// readCgroup is a script that prints a file of the container's cgroup, by its names on cgroup v2 and v1.
func readCgroup(v2, v1 string) string {
	return "cat /sys/fs/cgroup/" + v2 + " 2>/dev/null || cat /sys/fs/cgroup/" + v1
}

var readMemoryLimit = readCgroup("memory.max", "memory/memory.limit_in_bytes")

func limitMemory(id string, mebibytes int64) []*api.ContainerUpdate {
	update := &api.ContainerUpdate{ContainerId: id}
	update.SetLinuxMemoryLimit(mebibytes << 20)
	update.SetLinuxMemorySwap(mebibytes << 20)
	return []*api.ContainerUpdate{update}
}
