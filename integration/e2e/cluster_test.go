//go:build integration

// Package e2e drives a real one-node Kubernetes cluster on dockshim, as an operator would.
// The cluster has no kube-proxy and no DNS.
package e2e

import (
	"encoding/json"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const runtimeCgroup = "/runtime"

var (
	node = testnode.New(testnode.Config{
		Tools: []string{"kubernetes"}, Flags: []string{"--runtime-cgroups=" + runtimeCgroup}, Ready: startCluster,
		Dockerd: testnode.DockerdOptions{SeparateContainerd: true},
	})
	kubernetes *cluster.Cluster
	// kubeletRuntimeCgroup is what dockshim status says to give the kubelet.
	kubeletRuntimeCgroup string
)

func TestMain(m *testing.M) { node.Main(m) }

func startCluster(t testnode.T) {
	var status struct {
		Runtime struct {
			Cgroup string
		}
	}
	testnode.Must(t, json.Unmarshal([]byte(testnode.Command(t, "dockshim", "status", "-o", "json")), &status))
	kubeletRuntimeCgroup = status.Runtime.Cgroup
	kubernetes = cluster.Start(t, cluster.KubeletOptions{RuntimeCgroup: kubeletRuntimeCgroup})
}

func restartKubelet(t testnode.T, options cluster.KubeletOptions) {
	t.Helper()
	options.RuntimeCgroup = kubeletRuntimeCgroup
	kubernetes.RestartKubelet(t, options)
}

// useKubelet restarts the kubelet with options, and without them when the test ends.
func useKubelet(t *testing.T, options cluster.KubeletOptions) {
	t.Helper()
	t.Cleanup(func() { restartKubelet(t, cluster.KubeletOptions{}) })
	restartKubelet(t, options)
}
