//go:build integration && takeover

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

var criDockerdFlags = []string{"--container-runtime-endpoint=unix://" + testnode.Socket, "--network-plugin=cni",
	"--pod-infra-container-image=" + testnode.Pause, "--streaming-bind-addr=127.0.0.1"}

// useCRIDockerd puts the kubelet on a real cri-dockerd until the test ends.
func useCRIDockerd(t *testing.T) *testnode.Process {
	binary := os.Getenv("CRI_DOCKERD")
	if !filepath.IsAbs(binary) {
		t.Fatalf("CRI_DOCKERD is %q: set it to the absolute path of a cri-dockerd binary", binary)
	}
	testnode.ShowLogOnFailure(t, "cri-dockerd")
	var process *testnode.Process
	t.Cleanup(func() {
		process.Stop(t)
		node.Shim.Restart(t)
		restartKubelet(t, cluster.KubeletOptions{})
	})
	node.Shim.Stop(t)
	process = testnode.StartProcess(t, "cri-dockerd", exec.Command(binary, criDockerdFlags...))
	process.Await(t, node.Ready)
	restartKubelet(t, cluster.KubeletOptions{})
	return process
}

func TestTakeoverFromCRIDockerd(t *testing.T) {
	old := useCRIDockerd(t)
	w := runWitnesses(t)
	lease := filepath.Join(testnode.CNILeaseDir, w.pods[0].get(t, ".status.podIP"))
	testnode.ReadFile(t, lease)

	old.Stop(t)
	node.Shim.Start(t, criDockerdFlags...)
	w.wantUnharmed(t)

	kubectl(t, "delete", w.pods[0].object(), w.pods[1].object(), timeout)
	if _, err := os.Stat(lease); !os.IsNotExist(err) {
		t.Errorf("the lease outlived the pod: %v", err)
	}
	if nat := testnode.Command(t, "iptables", "-t", "nat", "-S"); strings.Contains(nat, fmt.Sprint("--dport ", witnessPort)) {
		t.Errorf("the host port outlived the pod:\n%s", nat)
	}
}
