//go:build integration

// Package kubeadm tests a cluster of two sealed nodes, joined by kubeadm, with kube-proxy, CoreDNS and Flannel.
//
// The tests run on the first node, which has the control plane. The second is sealed inside it, and runs this
// program again, as a worker that takes the steps that it is told to. It begins with an earlier release of dockshim.
package kubeadm

import (
	"flag"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const release = "release-8f345a0"

var (
	node = testnode.New(testnode.Config{
		Tools:   []string{"kubernetes", "cluster-images", release, "distro-docker", "docker", "runc"},
		Dockerd: testnode.DockerdOptions{SeparateContainerd: true, Config: map[string]any{"live-restore": true}},
		NoShim:  true,
	})
	stay = flag.Bool("stay", false, "set the cluster up, and keep it until this program is interrupted")
)

func TestMain(m *testing.M) {
	flag.Parse()
	if os.Getenv(envSteps) != "" {
		node.Run(takeSteps)
	}
	node.Run(func(t testnode.T) {
		startCluster(t)
		if *stay {
			stayUp(t)
		} else if m.Run() != 0 {
			t.Fatalf("tests failed")
		}
	})
}

func stayUp(t testnode.T) {
	second.do(t, upgradeDockshim)
	// The node doesn't know the host's numbers for its processes, but lsns finds one by the namespace.
	self, err := os.Readlink("/proc/self/ns/pid")
	testnode.Must(t, err)
	testnode.WriteFile(t, "/run/shell.env", fmt.Sprintf("export PATH=%q KUBECONFIG=%q HOME=%q\n", os.Getenv("PATH"), kubeconfig, os.Getenv("HOME")))
	t.Logf("%s\n\nThe cluster is up, until you press Ctrl-C. For a shell on its first node, with kubectl, crictl and docker:\n\n"+
		"  sudo nsenter --all --target $(sudo lsns --noheadings --output PID %s | head -1) bash --rcfile /run/shell.env\n",
		kubectl(t, "get", "nodes", "--output=wide"), strings.Trim(self, "pid:[]"))
	time.Sleep(math.MaxInt64)
}

var (
	kubectl = testnode.Kubectl
	sh      = testnode.Shell
)
