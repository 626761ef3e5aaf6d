//go:build linux

package oci

import (
	"fmt"
	"io"
	"net"
	"os"
)

// runc can start a container in two calls: `create` makes its process and cgroup, and `start` runs its program. NRI plugins
// expect to be told in between. So before `start`, the pid is sent to dockshim at a barrier, and dockshim answers.

// BarrierOpen is the answer that lets the container run. Any other is the reason why not.
const BarrierOpen = "open"

// BarrierPath is where dockshim may listen during a container's start.
func (f Folder) BarrierPath() string { return f.Path("gate") }

// HasBarrier is false if nobody waits for the container.
func (f Folder) HasBarrier() bool {
	_, err := os.Stat(f.BarrierPath())
	return !os.IsNotExist(err)
}

// PassBarrier returns nil if the container's program may run.
func (f Folder) PassBarrier(pidFile string) error {
	if !f.HasBarrier() {
		return nil
	}
	answer, err := f.askAtBarrier(pidFile)
	if err != nil {
		return fmt.Errorf("ask dockshim whether the container may run: %w", err)
	} else if answer != BarrierOpen {
		return fmt.Errorf("dockshim did not let the container run: %s", answer)
	}
	return nil
}

func (f Folder) askAtBarrier(pidFile string) (string, error) {
	pid, err := os.ReadFile(pidFile)
	if err != nil {
		return "", err
	}
	conn, err := net.Dial("unix", f.BarrierPath())
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if _, err := conn.Write(append(pid, '\n')); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}
