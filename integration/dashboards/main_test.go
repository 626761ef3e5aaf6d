//go:build integration

// Package dashboards shows that a kubelet with default gates has the metrics on dockshim that it has on containerd.
//
// Docker's containerd runs as a service, with its own CRI plugin on. The tests run in a sealed node, or
// with -guest on systemd and cgroup v2: see integration/vm/dashboards.
package dashboards

import (
	"flag"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const release = "release-8f345a0"

var (
	node = testnode.New(testnode.Config{
		Tools:   []string{"kubernetes", "prometheus", release},
		Dockerd: testnode.DockerdOptions{SeparateContainerd: true, ContainerdCRI: true, Config: map[string]any{"live-restore": true}},
		Ready:   func(t testnode.T) { kubernetes = cluster.Start(t, cluster.KubeletOptions{}) },
	})
	kubernetes *cluster.Cluster
)

func TestMain(m *testing.M) {
	flag.Parse()
	if *guest {
		mainInGuest(m)
	}
	node.Main(m)
}

var sh = testnode.Shell

// restart restarts dockshim, docker or containerd, or starts one that has ended.
func restart(t testnode.T, daemon string) {
	t.Helper()
	switch {
	case *guest:
		testnode.Command(t, "systemctl", "restart", daemon)
	case daemon == "dockshim":
		node.Shim.Restart(t)
	case daemon == "docker":
		node.Dockerd.Restart(t)
	default:
		node.Dockerd.Containerd.Stop(t)
		node.Dockerd.StartContainerd(t)
	}
	testnode.Eventually(t, node.Ready)
}
