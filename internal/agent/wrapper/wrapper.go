//go:build linux

package wrapper

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	systemdFlag = "--systemd-cgroup"
	// An exec inherits its umask, and dockerd gives its own containerd 0.
	execUmask = 0o022
)

// Wrap is the role of the program when a shim runs it as runc. It applies the container's edits and
// becomes the real runtime. It returns only if that fails, and must run on a locked thread.
func Wrap(args []string) error {
	shim := os.Getenv(shimVariable)
	_ = os.Unsetenv(shimVariable)
	_ = os.Setenv("PATH", strings.TrimPrefix(os.Getenv("PATH"), pathPrefix))
	unix.Umask(execUmask)

	c := parseCall(args)
	err := c.run(shim)
	// The shim takes the cause from runc's log, and passes it on to Docker's caller.
	if log, openErr := os.OpenFile(c.flags["--log"], os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600); openErr == nil {
		_ = json.NewEncoder(log).Encode(map[string]string{"level": "error", "msg": "dockshim's hook: " + err.Error(), "time": time.Now().Format(time.RFC3339)})
		_ = log.Close()
	}
	return err
}

// call is a shim's command line for runc.
type call struct {
	verb, id string
	flags    map[string]string
	args     []string // The whole of it.
}

func (c *call) run(shim string) error {
	// A shim runs in the bundle of its first container, and outlives that folder. A runtime that is
	// a shell script would complain of that in each container's output.
	if err := os.Chdir("/"); err != nil {
		return err
	}
	e, err := c.prepare(shim)
	if err != nil {
		return err
	}
	return become(e, c.args)
}

// flagsWithValues are those that may come before the verb, and those that we read.
var flagsWithValues = []string{"--root", "--log", "--log-format", "--criu", "--bundle", "--pid-file", "--process", "--resources"}

func parseCall(args []string) *call {
	c := &call{flags: map[string]string{}, args: args}
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case slices.Contains(flagsWithValues, arg) && i+1 < len(args):
			i++
			c.flags[arg] = args[i]
		case strings.HasPrefix(arg, "-"):
			if name, value, has := strings.Cut(arg, "="); has {
				c.flags[name] = value
			}
		case c.verb == "":
			c.verb = arg
		case len(arg) == 64 && strings.Trim(arg, "0123456789abcdef") == "":
			c.id = arg
		}
	}
	return c
}

// replace gives a flag of the command line another value.
func (c *call) replace(flag, value string) {
	for i, arg := range c.args {
		if strings.HasPrefix(arg, flag+"=") {
			c.args[i] = flag + "=" + value
		} else if i > 0 && c.args[i-1] == flag {
			c.args[i] = value
		}
	}
	c.flags[flag] = value
}

// prepare returns the edits that say which runtime to become.
func (c *call) prepare(shim string) (*Edits, error) {
	e, err := Load(c.id)
	switch c.verb {
	case "create", "run", "restore":
		if err != nil {
			return nil, err
		}
		return e, c.create(e, shim)
	case "start":
		if err != nil {
			return nil, err
		}
		return e, passGate(c.id)
	case "exec":
		if err != nil {
			return nil, err
		}
		return e, errors.Join(editFile(c.flags["--process"], e.applyToExec), e.handOverPipes())
	case "update":
		if err != nil {
			return nil, err
		}
		return e, e.update(c.flags["--resources"])
	case "delete":
		awaitJoiners(c.id)
		if err == nil {
			_ = os.WriteFile(containerPath(c.id, deletedFile), nil, 0o600)
		}
	}
	if err != nil { // A container can always be looked at and ended.
		e = &Edits{Runtime: []string{"runc"}}
	}
	return e, nil
}

// create prepares the bundle from which the runtime makes a container.
func (c *call) create(e *Edits, shim string) error {
	_ = os.Remove(containerPath(c.id, deletedFile)) // Someone may have started it again by hand.
	bundle := c.flags["--bundle"]
	if e.Users != nil {
		c.replace("--bundle", stagedBundle(c.id))
	}
	if err := c.saveLaunch(); err != nil {
		return err
	}
	stepAside(bundle, shim)
	if e.Users == nil {
		return e.editBundle(c.id, bundle)
	}
	if err := linkBundle(c.id); err != nil {
		return err
	}
	if err := e.editBundle(c.id, bundle); err != nil {
		return err
	}
	return e.Users.stageBundle(c.id, bundle)
}

func (e *Edits) editBundle(id, bundle string) error {
	if !Holds(e.HolderPID, e.PodID) {
		return fmt.Errorf("sandbox %s has ended, so its containers cannot start", e.PodID)
	} else if err := e.checkRuntimeKnows(); err != nil {
		return err
	}
	return editFile(filepath.Join(bundle, specFile), func(spec object) error {
		if err := e.applyToSpec(spec); err != nil {
			return err
		} else if err := e.stageMounts(id, spec); err != nil {
			return err
		}
		return e.handOverPipes()
	})
}

// Holds reports whether a process is the holder of a pod. A pid may have been reused, but only the
// holder is in the cgroup that is named by the pod's id.
func Holds(pid int, podID string) bool {
	cgroups, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil || podID == "" || !strings.Contains(string(cgroups), podID) {
		return false
	}
	_, err = os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid)) // A zombie has no namespaces.
	return err == nil
}

// update edits the new limits, which the shim sends on standard input.
func (e *Edits) update(source string) error {
	if source != "-" {
		return editFile(source, e.applyToUpdate)
	}
	resources, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	if resources, err = edited(resources, e.applyToUpdate); err != nil {
		return err
	}
	fd, err := memoryFile(resources)
	if err != nil {
		return err
	}
	return unix.Dup3(fd, 0, 0)
}

func memoryFile(content []byte) (fd int, err error) {
	if fd, err = unix.MemfdCreate("dockshim", unix.MFD_CLOEXEC); err == nil {
		_, err = unix.Pwrite(fd, content, 0)
	}
	return fd, err
}

// handOverPipes gives a process's pipes to the root of its user namespace. Otherwise it could
// write to them, but not open them again as /dev/stdout, which many images do.
func (e *Edits) handOverPipes() error {
	for fd := 0; fd <= 2 && e.Users != nil; fd++ {
		if stat := (unix.Stat_t{}); unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO {
			if err := unix.Fchown(fd, int(e.Users.UIDs.HostID), int(e.Users.GIDs.HostID)); err != nil {
				return fmt.Errorf("give descriptor %d to the pod's root: %w", fd, err)
			}
		}
	}
	return nil
}

func become(e *Edits, args []string) error {
	command, err := e.runtimeCommand(args)
	if err != nil {
		return err
	}
	return fmt.Errorf("run %s: %w", command[0], syscall.Exec(command[0], command, os.Environ()))
}

// runtimeCommand returns the real runtime's path and arguments.
func (e *Edits) runtimeCommand(args []string) ([]string, error) {
	path, err := exec.LookPath(e.Runtime[0])
	// Docker passes its options only to a runtime from daemon.json. Without this one, runc would
	// make a cgroup outside the pod's, and report no error.
	if e.SystemdCgroup && !slices.Contains(args, systemdFlag) {
		args = append([]string{systemdFlag}, args...)
	}
	return slices.Concat([]string{path}, e.Runtime[1:], args), err
}
