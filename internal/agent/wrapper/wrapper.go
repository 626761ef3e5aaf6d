//go:build linux

package wrapper

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

const (
	// An exec inherits its umask, and dockerd gives its own containerd 0.
	execUmask = 0o022
	// deletedFile marks the folder of a container that its shim has had runc delete.
	deletedFile = "deleted"
)

// Wrap is the role of the program when a shim runs it as runc. It applies the container's edits and
// becomes the real runtime. It returns only if that fails, and must run on a locked thread.
func Wrap(store oci.Store, args []string) error {
	shim := os.Getenv(shimVariable)
	_ = os.Unsetenv(shimVariable)
	_ = os.Setenv("PATH", strings.TrimPrefix(os.Getenv("PATH"), pathPrefix))
	unix.Umask(execUmask)

	c := parseCall(args)
	err := c.run(store.Folder(c.id), shim)
	// The shim takes the cause from runc's log, and passes it on to Docker's caller.
	if log, openErr := os.OpenFile(c.flags["--log"], os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600); openErr == nil {
		_ = json.NewEncoder(log).Encode(map[string]string{"level": "error", "msg": "dockshim's runc wrapper: " + err.Error(), "time": time.Now().Format(time.RFC3339)})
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

func (c *call) run(folder oci.Folder, shim string) error {
	// A shim runs in the bundle of its first container, and outlives that folder. A runtime that is
	// a shell script would complain of that in each container's output.
	if err := os.Chdir("/"); err != nil {
		return err
	}
	e, err := c.prepare(folder, shim)
	if err != nil {
		return err
	}
	command, err := e.RuntimeCommand(c.args)
	if err != nil {
		return err
	}
	return fmt.Errorf("run %s: %w", command[0], syscall.Exec(command[0], command, os.Environ()))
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

func (c *call) creates() bool { return c.verb == "create" || c.verb == "run" || c.verb == "restore" }

// prepare returns the edits that say which runtime to become.
func (c *call) prepare(folder oci.Folder, shim string) (*oci.Edits, error) {
	e, err := folder.Load()
	if errors.Is(err, fs.ErrNotExist) {
		none, foreignErr := c.asForeign(shim)
		if foreignErr == nil {
			return none, nil
		}
		err = fmt.Errorf("%w, and %w", err, foreignErr)
	}
	if c.verb == "delete" {
		awaitJoiners(folder)
	}
	switch {
	case err != nil && (c.creates() || c.verb == "start" || c.verb == "exec" || c.verb == "update"):
		return nil, err
	case err != nil: // A container can always be looked at and ended.
		return &oci.Edits{Runtime: []string{oci.Runc}}, nil
	case c.creates():
		return e, c.create(folder, e, shim)
	case c.verb == "start":
		return e, passBarrier(folder)
	case c.verb == "exec":
		return e, e.EditExec(c.flags["--process"])
	case c.verb == "update":
		return e, editUpdate(e, c.flags["--resources"])
	case c.verb == "delete":
		_ = os.WriteFile(folder.Path(deletedFile), nil, 0o600)
	}
	return e, nil
}

// create prepares the bundle from which the runtime makes a container.
func (c *call) create(folder oci.Folder, e *oci.Edits, shim string) error {
	_ = os.Remove(folder.Path(deletedFile)) // Someone may have started it again by hand.
	bundle := c.flags["--bundle"]
	c.replace("--bundle", e.RuntimeBundle(folder, bundle))
	if err := c.saveInvocation(folder); err != nil {
		return err
	}
	stepAside(bundle, shim)
	return e.EditBundle(folder, bundle)
}

// editUpdate edits the new limits, which the shim sends on standard input.
func editUpdate(e *oci.Edits, source string) error {
	if source != "-" {
		return e.EditUpdateFile(source)
	}
	resources, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	if resources, err = e.EditUpdate(resources); err != nil {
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
