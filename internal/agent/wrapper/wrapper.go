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

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/oci"
)

// Wrap is the role of the program when a shim runs it as runc. It applies the container's edits and
// becomes the real runtime. It returns only if that fails, and must run on a locked thread.
func Wrap(home control.Home, args []string) error {
	shim := os.Getenv(shimVariable)
	_ = os.Unsetenv(shimVariable)
	_ = os.Setenv("PATH", strings.TrimPrefix(os.Getenv("PATH"), pathPrefix))
	unix.Umask(oci.Umask)

	c := parseCall(args)
	c.home = home
	err := c.run(home.Containers().Folder(c.id), shim)
	// The shim takes the cause from runc's log, and passes it on to Docker's caller.
	if log, openErr := os.OpenFile(c.flags["--log"], os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600); openErr == nil {
		_ = json.NewEncoder(log).Encode(map[string]string{"level": "error", "msg": "dockshim's runc wrapper: " + err.Error(), "time": time.Now().Format(time.RFC3339)})
		_ = log.Close()
	}
	return err
}

// call is a shim's command line for runc.
type call struct {
	home     control.Home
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
var flagsWithValues = []string{"--root", "--log", "--log-format", "--criu", "--bundle", "--pid-file", "--console-socket", "--process", "--resources"}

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
		return e, errors.Join(e.EditExecFile(c.flags["--process"]), handOverPipes(e))
	case c.verb == "update":
		return e, editUpdate(e, c.flags["--resources"])
	}
	return e, nil
}

// create prepares the bundle from which the runtime makes a container.
func (c *call) create(folder oci.Folder, e *oci.Edits, shim string) error {
	bundle := c.flags["--bundle"]
	c.replace("--bundle", e.RuntimeBundle(folder, bundle))
	if err := folder.SaveInvocation(oci.Invocation{Root: c.flags["--root"], Bundle: c.flags["--bundle"], PIDFile: c.flags["--pid-file"]}); err != nil {
		return err
	}
	stepAside(bundle, shim)
	if err := e.EditBundle(folder, bundle); err != nil {
		return err
	}
	if e.Monitor != nil {
		if err := c.giveStdioTo(c.home.Socket(e.PodID)); err != nil {
			return fmt.Errorf("give the container's output to its pod's monitor: %w", err)
		}
	}
	return handOverPipes(e)
}

func handOverPipes(e *oci.Edits) error {
	return errors.Join(e.HandOverPipe(os.Stdin), e.HandOverPipe(os.Stdout), e.HandOverPipe(os.Stderr))
}

func passBarrier(folder oci.Folder) error {
	if !folder.HasBarrier() {
		return nil
	}
	how, err := folder.LoadInvocation()
	if err != nil {
		return err
	}
	return folder.PassBarrier(how.PIDFile)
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
	edited, err := oci.MemoryFile(resources)
	if err != nil {
		return err
	}
	defer edited.Close()
	return unix.Dup3(int(edited.Fd()), 0, 0)
}
