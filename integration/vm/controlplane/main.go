//go:build integration

// Controlplane runs a command in a sealed node that has a Kubernetes control plane and no kubelet.
//
//	controlplane KUBECONFIG CMD...
//
// It first writes the credentials to the file KUBECONFIG.
package main

import (
	"log"
	"os"
	"os/exec"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: controlplane KUBECONFIG CMD...")
	}
	node := testnode.New(testnode.Config{Tools: []string{"kubernetes"}, NoShim: true})
	node.Run(func(t testnode.T) {
		node.Dockerd.Stop(t)
		// An emulated kubelet can be late with its heartbeats.
		cluster.StartControlPlane(t, "--node-monitor-grace-period=30m")
		testnode.WriteFile(t, os.Args[1], testnode.Command(t, "kubectl", "config", "view", "--raw", "--flatten"))
		cmd := exec.Command(os.Args[2], os.Args[3:]...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		testnode.Must(t, cmd.Run())
	})
}
