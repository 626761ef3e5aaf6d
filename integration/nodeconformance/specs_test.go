//go:build integration

// Package nodeconformance runs Kubernetes' own end-to-end tests of a node, unmodified, on a one-node cluster.
package nodeconformance

import (
	"flag"
	"fmt"
	"os/exec"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/ginkgo"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

var (
	node = testnode.New(testnode.Config{
		Tools: []string{"kubernetes", "kubernetes-tests", "node-tests", "e2e-images"}, Dockerd: testnode.DockerdOptions{SeparateContainerd: true},
		Ready: startCluster,
	})
	control = flag.Bool("control", false, "run the specs on containerd, to tell the test node's failures from dockshim's")
	focus   = flag.String("focus", "", "run and judge only the specs that also match this regular expression")
)

func TestMain(m *testing.M) {
	flag.Parse()
	node.Main(m)
}

func startCluster(t testnode.T) {
	testnode.Command(t, "cp", "-rT", testnode.Tool("e2e-images", "registry"), testnode.RegistryStore)
	// One spec of user namespaces wants a kubelet with a range of ids of its own. This one is for 110 pods.
	testnode.WriteFile(t, "/etc/passwd", testnode.ReadFile(t, "/etc/passwd")+"kubelet:x:900:900::/:/bin/false\n")
	for _, file := range []string{"/etc/subuid", "/etc/subgid"} {
		testnode.WriteFile(t, file, fmt.Sprintf("kubelet:%d:%d\n", 100<<16, 110<<16))
	}
	if *control {
		testnode.StartPeer(t)
	}
	cluster.Start(t, cluster.KubeletOptions{Socket: runtimeSocket()})
}

func runtimeSocket() string {
	if *control {
		return testnode.PeerSocket
	}
	return testnode.Socket
}

func TestNodeConformance(t *testing.T) {
	clusterSuite().run(t, `\[NodeConformance\]`, 166, ginkgo.Exceptions{{
		Applies: !kernelHasDummyLinks(), Pattern: `PrivilegedPod.*should enable privileged commands`, Count: 1,
		Says: "ip link add dummy1", Cause: "it adds a dummy link, which this kernel lacks",
	}})
}

func kernelHasDummyLinks() bool {
	return exec.Command("unshare", "--net", "ip", "link", "add", "trial", "type", "dummy").Run() == nil
}

func TestUserNamespaces(t *testing.T) {
	const pattern = `Feature:UserNamespacesSupport`
	clusterSuite().run(t, pattern, 6, ginkgo.Exceptions{{
		Applies: testnode.UsesPause(), Pattern: pattern, Count: 6, Cause: "a pod with a pause container can have no user namespace",
	}})
}

func TestResizeInPlace(t *testing.T) {
	clusterSuite().run(t, `Pod InPlace Resize Container`, 56, ginkgo.Exceptions{{
		Applies: !canLowerOOMScores(), Pattern: `Guaranteed QoS pod, one container - increase CPU \(NotRequired\) & memory \(RestartContainer\)`, Count: 1,
		Says: "oom_score_adj value 0 not equal to expected -997", Cause: "it wants a lower OOM score, and this machine lacks CAP_SYS_RESOURCE",
	}})
}

func canLowerOOMScores() bool {
	return exec.Command("sh", "-c", "echo -997 >/proc/self/oom_score_adj").Run() == nil
}

func TestSidecars(t *testing.T) {
	clusterSuite().run(t, `Feature:SidecarContainers`, 29, nil)
}

func TestImageVolumes(t *testing.T) {
	nodeSuite(t).run(t, `Feature:ImageVolume`, 7, ginkgo.Exceptions{{
		Applies: true, Pattern: `subPath`, Count: 2, Says: "runtime is not CRI-O", Cause: "they skip themselves on every runtime but CRI-O",
	}})
}
