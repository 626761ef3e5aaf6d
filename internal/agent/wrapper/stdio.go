//go:build linux

package wrapper

import (
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/control"
)

const monitorTimeout = time.Minute

// giveStdioTo puts a monitor between the container that is about to be made, and the shim that runs us.
func (c *call) giveStdioTo(socket string) error {
	ctx, cancel := context.WithTimeout(context.Background(), monitorTimeout)
	defer cancel()
	monitor, err := control.Dial(ctx, socket)
	if err != nil {
		return err
	}
	defer monitor.Close()

	request := &control.TakeStdioRequest{ContainerId: c.id, ConsoleSocket: c.flags["--console-socket"]}
	if request.GetConsoleSocket() != "" {
		reply, err := monitor.Control.TakeStdio(ctx, request)
		c.replace("--console-socket", reply.GetConsoleSocket())
		return err
	}
	var shims, containers [3]string
	replacements := map[int]int{}
	for fd := range shims {
		if stat := (unix.Stat_t{}); fd == unix.Stdin && (unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFIFO) {
			continue // The container has no input.
		}
		var ends [2]int // The monitor opens its own by our path, and ours close when we become the runtime.
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return err
		}
		replacements[fd] = ends[min(fd, 1)]
		shims[fd], containers[fd] = pathOf(fd), pathOf(replacements[fd])
	}
	request.Shim = &control.Stdio{Stdin: shims[0], Stdout: shims[1], Stderr: shims[2]}
	request.Container = &control.Stdio{Stdin: containers[0], Stdout: containers[1], Stderr: containers[2]}
	if _, err := monitor.Control.TakeStdio(ctx, request); err != nil {
		return err
	}
	for fd, replacement := range replacements {
		if err := unix.Dup3(replacement, fd, 0); err != nil {
			return err
		}
	}
	return nil
}

func pathOf(fd int) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd) }
