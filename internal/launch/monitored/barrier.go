package monitored

import (
	"cmp"
	"fmt"
	"net"
	"os"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/host/seclabel"
)

// answerAtBarrier listens for the monitor, or the wrapper. Stop takes the result of the start, and prefers the barrier's refusal to it.
func answerAtBarrier(folder oci.Folder, barrier container.StartBarrier) (stop func(startErr error) error, _ error) {
	path := folder.BarrierPath()
	_ = os.Remove(path) // A start that failed may have left it, and nobody would answer there.
	if barrier == nil {
		return func(startErr error) error { return startErr }, nil
	}
	listener, err := seclabel.ListenAs(control.NodeHome.Program(), func() (*net.UnixListener, error) { return net.ListenUnix("unix", &net.UnixAddr{Name: path}) })
	if err != nil {
		return nil, err
	}
	refusal := make(chan error, 1)
	go func() { refusal <- answer(listener, barrier) }()
	return func(startErr error) error {
		// If our caller gave up, Docker may still go on with the start. It must then find a barrier that nobody opens.
		listener.SetUnlinkOnClose(startErr == nil)
		_ = listener.Close()
		return cmp.Or(<-refusal, startErr)
	}, nil
}

// answer returns nil if nobody comes, as the start then has an error of its own.
func answer(listener net.Listener, barrier container.StartBarrier) (refusal error) {
	conn, err := listener.Accept()
	if err != nil {
		return nil
	}
	defer conn.Close()
	var pid int
	_, refusal = fmt.Fscanln(conn, &pid)
	if refusal == nil {
		refusal = barrier(pid)
	}
	reply := oci.BarrierOpen
	if refusal != nil {
		reply = refusal.Error()
	}
	_, _ = fmt.Fprint(conn, reply)
	return refusal
}
