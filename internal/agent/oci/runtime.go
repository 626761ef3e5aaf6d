//go:build linux

package oci

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/holder"
)

// What is done to the files and arguments that a runtime is given, for each of its commands.

const (
	specFile    = "config.json"
	systemdFlag = "--systemd-cgroup"
)

// NoEdits returns those that only name a runtime, for a bundle whose spec can be read and has no Guard.
func NoEdits(bundle string) (*Edits, error) {
	var spec struct {
		Linux *struct {
			Sysctl      map[string]string
			CgroupsPath string
		}
	}
	if err := readSpec(bundle, &spec); err != nil {
		return nil, fmt.Errorf("its spec cannot be read: %w", err)
	} else if spec.Linux == nil {
		return nil, errors.New("its spec is not for Linux")
	} else if _, guarded := spec.Linux.Sysctl[Guard]; guarded {
		return nil, errors.New("its spec asks for them")
	}
	cgroup := spec.Linux.CgroupsPath // For systemd it is slice:prefix:name.
	return &Edits{Runtime: []string{Runc}, SystemdCgroup: strings.Count(cgroup, ":") == 2 && !strings.Contains(cgroup, "/")}, nil
}

func readSpec[T any](bundle string, part *T) error {
	text, err := os.ReadFile(filepath.Join(bundle, specFile))
	if err != nil {
		return err
	}
	return json.Unmarshal(text, part)
}

// RuntimeBundle is the bundle to give the runtime, in place of Docker's.
func (e *Edits) RuntimeBundle(f Folder, dockersBundle string) string {
	if e.Users != nil {
		return stagedBundle(f)
	}
	return dockersBundle
}

// EditBundle prepares for `runc create`. If NeedsStage, it gives the calling thread a mount namespace
// of its own, in which the runtime must run.
func (e *Edits) EditBundle(f Folder, dockersBundle string) error {
	if e.Users == nil {
		return e.editSpec(f, dockersBundle)
	}
	if err := linkBundle(f); err != nil {
		return err
	}
	if err := e.editSpec(f, dockersBundle); err != nil {
		return err
	}
	return e.Users.stageBundle(f, dockersBundle)
}

func (e *Edits) editSpec(f Folder, bundle string) error {
	if !holder.Alive(e.HolderPID, e.PodID) {
		return fmt.Errorf("sandbox %s has ended, so its containers cannot start", e.PodID)
	}
	if err := e.checkRuntimeKnows(); err != nil {
		return err
	}
	return editFile(filepath.Join(bundle, specFile), func(spec object) error {
		if err := e.applyToSpec(spec); err != nil {
			return err
		}
		return e.stageMounts(f, spec)
	})
}

// EditExec returns the process to give `runc exec`, in place of Docker's.
func (e *Edits) EditExec(process []byte) ([]byte, error) { return edited(process, e.applyToExec) }

// EditExecFile is EditExec in place.
func (e *Edits) EditExecFile(path string) error { return editFile(path, e.applyToExec) }

// EditUpdate returns the limits to give `runc update`.
func (e *Edits) EditUpdate(resources []byte) ([]byte, error) {
	return edited(resources, e.applyToUpdate)
}

// EditUpdateFile is EditUpdate in place.
func (e *Edits) EditUpdateFile(path string) error { return editFile(path, e.applyToUpdate) }

// Command is a process to run in a container, as that container's first one runs.
type Command struct {
	Args        []string
	Env         []string // It is added to the container's.
	Terminal    bool
	ConsoleSize specs.Box // Zero if it is not known.
}

// ExecProcess describes a command to `runc exec`. It starts from the edited spec in the container's bundle.
func ExecProcess(bundle string, c Command) ([]byte, error) {
	var spec struct{ Process object }
	err := readSpec(bundle, &spec)
	if err != nil || spec.Process == nil {
		return nil, errors.Join(errors.New("the container's spec has no process"), err)
	}
	process := spec.Process
	err = errors.Join(set(process, "args", c.Args), set(process, "terminal", c.Terminal), set(process, "consoleSize", c.ConsoleSize),
		change(process, "env", func(env *[]string) error {
			*env = append(*env, c.Env...)
			if c.Terminal && !slices.ContainsFunc(*env, func(variable string) bool { return strings.HasPrefix(variable, "TERM=") }) {
				*env = append(*env, "TERM=xterm")
			}
			return nil
		}))
	text, encodeErr := json.Marshal(process)
	return text, errors.Join(err, encodeErr)
}

// CgroupOfBundle returns the cgroup of the container that is made from a bundle.
func (e *Edits) CgroupOfBundle(bundle string) (string, error) {
	if e.GVisor != nil {
		return e.GVisor.Cgroup, nil
	}
	var spec struct{ Linux struct{ CgroupsPath string } }
	err := readSpec(bundle, &spec)
	return CgroupPath(spec.Linux.CgroupsPath, e.SystemdCgroup), err
}

// HandOverPipe gives a process's pipe to the root of its user namespace. Otherwise it could
// write to it, but not open it again as /dev/stdout, which many images do.
func (e *Edits) HandOverPipe(pipe *os.File) error {
	if info, err := pipe.Stat(); e.Users == nil || err != nil || info.Mode().Type() != fs.ModeNamedPipe {
		return nil
	}
	return pipe.Chown(int(e.Users.UIDs.HostID), int(e.Users.GIDs.HostID))
}

// MemoryFile holds what a runtime must read from a file, but may have secrets in it.
func MemoryFile(content []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("dockshim", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd))
	if _, err := file.WriteAt(content, 0); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// RuntimeCommand returns the real runtime's path and arguments.
func (e *Edits) RuntimeCommand(args []string) ([]string, error) {
	path, err := exec.LookPath(e.Runtime[0])
	// Docker passes its options only to a runtime from daemon.json. Without this one, runc would
	// make a cgroup outside the pod's, and report no error.
	if e.SystemdCgroup && !slices.Contains(args, systemdFlag) {
		args = append([]string{systemdFlag}, args...)
	}
	return slices.Concat([]string{path}, e.Runtime[1:], args), err
}
