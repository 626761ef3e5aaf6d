//go:build linux

package wrapper

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

// BarrierOpen is dockshim's answer at a start barrier that lets the container run. Any other is the reason why not.
const BarrierOpen = "open"

// BarrierPath is where dockshim may listen during a container's start.
//
// runc starts a container in two calls: `create` makes its process and cgroup, and `start` runs its program. NRI plugins
// expect to be told in between. So before `start`, the wrapper sends the pid to this socket and waits for an answer.
func BarrierPath(folder oci.Folder) string { return folder.Path("gate") }

func passBarrier(folder oci.Folder) error {
	if _, err := os.Stat(BarrierPath(folder)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	answer, err := askAtBarrier(folder)
	if err != nil {
		return fmt.Errorf("ask dockshim whether the container may run: %w", err)
	} else if answer != BarrierOpen {
		return fmt.Errorf("dockshim did not let the container run: %s", answer)
	}
	return nil
}

func askAtBarrier(folder oci.Folder) (string, error) {
	l, err := loadInvocation(folder)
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
	conn := os.NewFile(uintptr(fd), BarrierPath(folder))
	defer conn.Close()
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: BarrierPath(folder)}); err != nil {
		return "", err
	} else if _, err := conn.Write(append(pid, '\n')); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}
