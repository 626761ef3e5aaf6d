//go:build integration

// Package e2e drives a real one-node Kubernetes cluster on dockshim, as an operator would.
// The cluster has no kube-proxy and no DNS.
package e2e

import (
	"encoding/json"
	"flag"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const runtimeCgroup = "/runtime"

var (
	node       *testnode.Node
	kubernetes *cluster.Cluster
	// kubeletRuntimeCgroup is what dockshim status says to give the kubelet.
	kubeletRuntimeCgroup string

	control = flag.Bool("control", false, "run on containerd, to tell a kubelet's faults from dockshim's; tests that ask Docker then fail")
)

func TestMain(m *testing.M) {
	flag.Parse()
	node = testnode.New(testnode.Config{
		Tools: []string{"kubernetes", "runsc", "otlp-receiver"}, Flags: []string{"--runtime-cgroups=" + runtimeCgroup}, Ready: startCluster,
		Dockerd: testnode.DockerdOptions{
			SeparateContainerd: true, ContainerdCRI: *control,
			Config: map[string]any{"runtimes": map[string]any{"runsc": map[string]string{"path": "runsc"}}},
		},
	})
	node.Main(m)
}

func startCluster(t testnode.T) {
	var status struct {
		Runtime struct {
			Cgroup string
		}
	}
	testnode.Must(t, json.Unmarshal([]byte(testnode.Command(t, "dockshim", "status", "-o", "json")), &status))
	kubeletRuntimeCgroup = status.Runtime.Cgroup
	if *control {
		testnode.UseCrictlOn(t, testnode.ContainerdSocket)
	}
	kubernetes = cluster.Start(t, onThisRuntime(cluster.KubeletOptions{}))
}

func onThisRuntime(options cluster.KubeletOptions) cluster.KubeletOptions {
	options.RuntimeCgroup = kubeletRuntimeCgroup
	if *control {
		options.Socket = testnode.ContainerdSocket
	}
	return options
}

func restartKubelet(t testnode.T, options cluster.KubeletOptions) {
	t.Helper()
	kubernetes.RestartKubelet(t, onThisRuntime(options))
}

// useKubelet restarts the kubelet with options, and without them when the test ends.
func useKubelet(t *testing.T, options cluster.KubeletOptions) {
	t.Helper()
	t.Cleanup(func() { restartKubelet(t, cluster.KubeletOptions{}) })
	restartKubelet(t, options)
}
