//go:build linux

package wrapper

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// GateOpen is dockshim's answer at a gate that lets the container run. Any other is the reason why not.
const GateOpen = "open"

// GatePath is where dockshim may listen during a container's start.
//
// runc starts a container in two calls: `create` makes its process and cgroup, and `start` runs its program. NRI plugins
// expect to be told in between. So before `start`, the wrapper sends the pid to this socket and waits for an answer.
func GatePath(id string) string { return containerPath(id, "gate") }

func passGate(id string) error {
	if _, err := os.Stat(GatePath(id)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	answer, err := askAtGate(id)
	if err != nil {
		return fmt.Errorf("ask dockshim whether the container may run: %w", err)
	} else if answer != GateOpen {
		return fmt.Errorf("dockshim did not let the container run: %s", answer)
	}
	return nil
}

func askAtGate(id string) (string, error) {
	l, err := loadLaunch(id)
	if err != nil {
		return "", err
	}
	pid, err := os.ReadFile(l.PIDFile)
	if err != nil {
		return "", err
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	conn := os.NewFile(uintptr(fd), GatePath(id))
	defer conn.Close()
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: GatePath(id)}); err != nil {
		return "", err
	} else if _, err := conn.Write(append(pid, '\n')); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}
