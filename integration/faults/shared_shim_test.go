//go:build integration

package faults

import (
	"errors"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// A containerd shim ends with its last container, and a start that is just joining it must not be lost with it.
func TestStartAsThePodsLastContainerExits(t *testing.T) {
	needProcess(t)
	newRig(t, direct)
	p, random := newPod(t, testnode.Idle), newRand(1)
	in := p.run(t)
	last, tries, joined := in.containerID, scale(20, 100), 0
	// The exits are spread over the time that a start takes on this machine.
	window := 100 * time.Millisecond
	for try := range tries {
		pid, err := strconv.Atoi(testnode.Docker(t, "inspect", "--format", "{{.State.Pid}}", last))
		next, createErr := p.sibling().create(t.Context(), in.sandboxID, 0) // A next attempt would wait for the last one to end.
		testnode.Must(t, errors.Join(err, createErr))
		shim, killed, began := testnode.ShimOf(t, last), make(chan error, 1), time.Now()
		time.AfterFunc(time.Duration(random.Int64N(int64(window/4))), func() { killed <- syscall.Kill(pid, syscall.SIGKILL) })
		err = startContainer(t.Context(), next)
		window = time.Since(began)
		if err = errors.Join(err, <-killed); err != nil {
			t.Fatalf("try %d: %v", try+1, err)
		}
		testnode.Must(t, errors.Join(removeContainer(t.Context(), last), containerIs(next, running)()))
		if testnode.ShimOf(t, next) == shim {
			joined++
		}
		last = next
	}
	t.Logf("%d of %d starts joined the shim of a container that exited meanwhile", joined, tries)
	if joined == 0 && node.Setup != testnode.Distro {
		t.Error("no start joined a shim")
	}
}
