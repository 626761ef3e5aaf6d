//go:build linux

package holder

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Process is a handle on one process. Unlike a pid, it never comes to mean another.
type Process struct {
	PID int

	pidfd   *os.File
	isChild bool
}

// Open needs Linux 5.3.
func Open(pid int) (*Process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("open process %d: %w", pid, err)
	}
	p := FromPidfd(fd)
	p.PID = pid
	return p, nil
}

// FromPidfd takes over a descriptor. The PID is left unknown.
func FromPidfd(fd int) *Process {
	// Go's poller takes it only if it doesn't block. A wait then costs no thread.
	_ = unix.SetNonblock(fd, true)
	return &Process{pidfd: os.NewFile(uintptr(fd), "pidfd")}
}

// Kill does nothing to a process that has ended.
func (p *Process) Kill() {
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) })
	}
}

// Wait returns true once the process has ended, or false once Release has been called.
func (p *Process) Wait() bool {
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return false
	}
	err = raw.Read(func(fd uintptr) bool {
		for {
			if ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
				return ready > 0
			}
		}
	})
	if err != nil {
		return false
	}
	p.Release()
	// A holder from an earlier dockshim has init for its parent.
	if p.isChild {
		_, _ = unix.Wait4(p.PID, nil, 0, nil)
	}
	return true
}

// Release lets go of the process, which lives on.
func (p *Process) Release() { _ = p.pidfd.Close() }

// Alive reports whether a process is the holder of a pod. A pid may have been reused, but only the
// holder is in the cgroup that is named by the pod's id.
func Alive(pid int, podID string) bool {
	cgroups, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil || podID == "" || !strings.Contains(string(cgroups), podID) {
		return false
	}
	_, err = os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid)) // A zombie has no namespaces.
	return err == nil
}
