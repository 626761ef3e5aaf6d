package container

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// startAnnounced tells the plugins of a start before the container's program runs. Only with the wrapper
// can that be done once the container has a process and a cgroup.
func (s *Store) startAnnounced(ctx context.Context, c *translate.Object, start func() error) error {
	if c.Running() {
		return start()
	}
	_ = os.Remove(wrapper.BarrierPath(oci.NodeStore.Folder(c.ID))) // A start that failed may have left it, and nobody would open it.
	if !c.Container.GetHooked() || !s.Plugins.Connected() {
		if err := s.Plugins.Starting(ctx, c, 0); err != nil {
			return err
		}
		return start()
	}
	s.Plugins.Prepare(ctx, c)
	gate, err := net.ListenUnix("unix", &net.UnixAddr{Name: wrapper.BarrierPath(oci.NodeStore.Folder(c.ID))})
	if err != nil {
		return err
	}
	refusal := make(chan error, 1)
	go func() { refusal <- answerAtGate(gate, func(pid int) error { return s.Plugins.Starting(ctx, c, pid) }) }()
	// If our caller gives up, Docker may still go on with the start. It then finds a gate that nobody opens.
	err = start()
	gate.SetUnlinkOnClose(err == nil)
	_ = gate.Close()
	return cmp.Or(<-refusal, err)
}

// answerAtGate returns nil if the wrapper never comes, as the start then has an error of its own.
func answerAtGate(gate net.Listener, ask func(pid int) error) (refusal error) {
	if conn, err := gate.Accept(); err == nil {
		defer conn.Close()
		var pid int
		_, refusal = fmt.Fscanln(conn, &pid)
		if refusal == nil {
			refusal = ask(pid)
		}
		answer := wrapper.BarrierOpen
		if refusal != nil {
			answer = refusal.Error()
		}
		_, _ = fmt.Fprint(conn, answer)
	}
	return refusal
}
