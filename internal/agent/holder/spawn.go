//go:build linux

package holder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

var cloneFlags = map[specs.LinuxNamespaceType]uintptr{
	specs.NetworkNamespace: unix.CLONE_NEWNET, specs.IPCNamespace: unix.CLONE_NEWIPC, specs.UTSNamespace: unix.CLONE_NEWUTS,
	specs.PIDNamespace: unix.CLONE_NEWPID, specs.UserNamespace: unix.CLONE_NEWUSER,
}

// Child is a holder that has its namespaces, and waits for Confine. If dockshim dies first, it exits.
type Child struct {
	*Process
	spec Spec
	conn *os.File
}

// Spawn starts the shim binary as a holder. The caller must call Confine or Kill, and then Wait.
func Spawn(program string, spec Spec) (*Child, error) {
	// The root of a user namespace may be unable to reach the program's folder, so it gets the open file.
	executable, err := os.Open(program)
	if err != nil {
		return nil, err
	}
	defer executable.Close()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(ends[1])
	_ = unix.SetNonblock(ends[0], true) // Without it the wait for the holder has no deadline.
	conn, theirs := os.NewFile(uintptr(ends[0]), "holder"), uintptr(ends[1])

	pid, err := syscall.ForkExec("/proc/self/fd/3", []string{Name}, &syscall.ProcAttr{
		Dir: "/", Env: []string{"GOMAXPROCS=1"}, Files: []uintptr{theirs, theirs, theirs, executable.Fd()}, Sys: spec.attributes(),
	})
	var process *Process
	if err == nil {
		if process, err = Open(pid); err != nil {
			_ = unix.Kill(pid, unix.SIGKILL)
			_, _ = unix.Wait4(pid, nil, 0, nil)
		}
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("start the pod's holder: %w", err)
	}
	process.isChild = true
	return &Child{Process: process, spec: spec, conn: conn}, nil
}

func (s Spec) attributes() *syscall.SysProcAttr {
	// In a session of its own, it gets no signal that is meant for dockshim's terminal or group.
	attributes := &syscall.SysProcAttr{Setsid: true}
	for _, kind := range s.Namespaces {
		attributes.Cloneflags |= cloneFlags[kind]
	}
	if slices.Contains(s.Namespaces, specs.UserNamespace) {
		attributes.UidMappings = []syscall.SysProcIDMap{{HostID: int(s.UIDs.HostID), Size: int(s.UIDs.Size)}}
		attributes.GidMappings = []syscall.SysProcIDMap{{HostID: int(s.GIDs.HostID), Size: int(s.GIDs.Size)}}
		attributes.GidMappingsEnableSetgroups = true
		attributes.Credential = &syscall.Credential{} // The namespace's root, who keeps its capabilities through exec.
	}
	return attributes
}

// Confine has the holder set the pod up and become a sleeper. Call it once the holder is in its cgroup.
func (c *Child) Confine(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { _ = c.conn.SetDeadline(time.Now()) })()
	if err := json.NewEncoder(c.conn).Encode(c.spec); err != nil {
		return fmt.Errorf("set up the pod's holder: %w", err)
	}
	// It writes only if it fails. Becoming the sleeper closes its end.
	complaint, err := io.ReadAll(c.conn)
	if len(complaint) > 0 {
		err = errors.New(string(complaint))
	}
	if err = errors.Join(ctx.Err(), err); err != nil {
		return fmt.Errorf("set up the pod's holder: %w", err)
	}
	return nil
}

// Close ends a holder that has not been confined.
func (c *Child) Close() { _ = c.conn.Close() }
