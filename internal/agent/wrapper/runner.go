//go:build linux

package wrapper

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

// RunnerName is the name under which the shim binary runs one command in a container, without Docker and
// containerd. It reads a Command from standard input, and has the command write to its own output. Once the command
// has started, it writes the pid to descriptor 3. It exits as the command does.
const RunnerName = "dockshim-exec"

const pidDescriptor = 3

// Command is what to run in a container.
type Command struct {
	ContainerID string
	Args        []string
	Env         []string // It is added to the container's.
}

// RunCommand is the runner's role. After an error, the command has not been started.
func RunCommand(store oci.Store) (exitCode int, _ error) {
	unix.CloseOnExec(pidDescriptor)
	var c Command
	if err := json.NewDecoder(os.Stdin).Decode(&c); err != nil {
		return 0, err
	}
	pid, err := c.start(store.Folder(c.ContainerID))
	if err != nil {
		return 0, err
	}
	_, _ = unix.Write(pidDescriptor, fmt.Appendln(nil, pid))
	status := await(pid)
	if status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return status.ExitStatus(), nil
}

// start does what the container's shim would. The command becomes our child when runc exits.
func (c Command) start(folder oci.Folder) (pid int, _ error) {
	e, err := folder.Load()
	l, invocationErr := loadInvocation(folder)
	if err = errors.Join(err, invocationErr); err != nil {
		return 0, err
	}
	process, err := c.describe(l.Bundle)
	if err != nil {
		return 0, err
	}
	pidFile := folder.Path(fmt.Sprint("exec-", os.Getpid()))
	defer os.Remove(pidFile)
	_ = os.Setenv("PATH", l.Path)
	command, err := e.RuntimeCommand([]string{"--root", l.Root, "--log", os.DevNull, "exec", "--process", process, "--detach", "--pid-file", pidFile, c.ContainerID})
	noInput, inputErr := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err = errors.Join(err, inputErr, l.inherit(), e.HandOverPipes(), unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)); err != nil {
		return 0, err
	}
	runtime, err := syscall.ForkExec(command[0], command, &syscall.ProcAttr{Dir: l.Bundle, Env: os.Environ(), Files: []uintptr{uintptr(noInput), 1, 2}})
	if err != nil {
		return 0, err
	} else if status := await(runtime); status != 0 {
		return 0, fmt.Errorf("%s failed", command[0])
	}
	text, err := os.ReadFile(pidFile)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(text))
}

// describe returns the path of the command's OCI process. That is a file in memory, as the environment may hold secrets.
func (c Command) describe(bundle string) (path string, _ error) {
	process, err := oci.ExecProcess(bundle, c.Args, c.Env)
	if err != nil {
		return "", err
	}
	fd, err := memoryFile(process)
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd), err
}

// inherit takes on what a command would have inherited from the container's shim.
func (l runcInvocation) inherit() error {
	unix.Umask(execUmask)
	for resource := range l.Rlimits {
		if err := unix.Setrlimit(resource, &l.Rlimits[resource]); err != nil {
			return fmt.Errorf("rlimit %d: %w", resource, err)
		}
	}
	return nil
}

// await never takes a child that it can't wait for as a success.
func await(pid int) (status unix.WaitStatus) {
	for {
		if _, err := unix.Wait4(pid, &status, 0, nil); err == nil {
			return status
		} else if !errors.Is(err, unix.EINTR) {
			return unix.WaitStatus(unix.SIGKILL)
		}
	}
}
