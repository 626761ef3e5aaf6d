//go:build linux

package oci

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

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

// EditBundle prepares for `runc create`. It may give the calling thread a mount namespace of its own, in which the runtime must run.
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
		if err := e.stageMounts(f, spec); err != nil {
			return err
		}
		return e.HandOverPipes()
	})
}

// EditShimGroup tells containerd's shim, which is about to start in a bundle, to join the one of ShimGroup.
func (e *Edits) EditShimGroup(bundle string) error {
	return editFile(filepath.Join(bundle, specFile), e.applyShimGroup)
}

// EditExec prepares for `runc exec`, whose process is described in a file.
func (e *Edits) EditExec(processFile string) error {
	return errors.Join(editFile(processFile, e.applyToExec), e.HandOverPipes())
}

// EditUpdate returns the limits to give `runc update`.
func (e *Edits) EditUpdate(resources []byte) ([]byte, error) {
	return edited(resources, e.applyToUpdate)
}

// EditUpdateFile is EditUpdate in place.
func (e *Edits) EditUpdateFile(path string) error { return editFile(path, e.applyToUpdate) }

// ExecProcess describes a command as the process of a running container, with all its edits, but for the arguments.
func ExecProcess(bundle string, args, addedEnv []string) ([]byte, error) {
	var spec struct{ Process object }
	err := readSpec(bundle, &spec)
	if err != nil || spec.Process == nil {
		return nil, errors.Join(errors.New("the container's spec has no process"), err)
	}
	delete(spec.Process, "terminal")
	delete(spec.Process, "consoleSize")
	err = errors.Join(set(spec.Process, "args", args), change(spec.Process, "env", func(env *[]string) error {
		*env = append(*env, addedEnv...)
		return nil
	}))
	text, encodeErr := json.Marshal(spec.Process)
	return text, errors.Join(err, encodeErr)
}

// HandOverPipes gives a process's pipes to the root of its user namespace. Otherwise it could
// write to them, but not open them again as /dev/stdout, which many images do.
func (e *Edits) HandOverPipes() error {
	for fd := 0; fd <= 2 && e.Users != nil; fd++ {
		if stat := (unix.Stat_t{}); unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO {
			if err := unix.Fchown(fd, int(e.Users.UIDs.HostID), int(e.Users.GIDs.HostID)); err != nil {
				return fmt.Errorf("give descriptor %d to the pod's root: %w", fd, err)
			}
		}
	}
	return nil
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
