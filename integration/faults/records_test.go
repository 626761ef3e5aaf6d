//go:build integration

package faults

import (
	"strings"
	"syscall"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// The Engine is fake, since a real one starts nothing without its containerd.
func TestHungContainerdDelaysOneStart(t *testing.T) {
	needPause(t)
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{SeparateContainerd: true})
	r := newRig(t, fake)
	newPod(t, testnode.Idle).run(t)
	r.check(t)
	waits := func() int { return strings.Count(node.Shim.Log(), "Not waiting for containerd") }
	before := waits()

	node.Dockerd.Containerd.Signal(t, syscall.SIGSTOP)
	defer node.Dockerd.Containerd.Signal(t, syscall.SIGCONT)
	for range 3 {
		newPod(t, testnode.Idle).run(t)
	}
	testnode.Equal(t, "starts that waited in vain", waits()-before, 1)
	node.Dockerd.Containerd.Signal(t, syscall.SIGCONT)
	r.check(t)
}
