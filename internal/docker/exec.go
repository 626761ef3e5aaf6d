package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/dockshim/dockshim/internal/calls"
)

// detachKeys is a sequence that nobody types. Detaching can't be switched off, and Docker's
// default would hold back every ctrl-p on its way to a terminal.
const detachKeys = "ctrl-^,ctrl-@,ctrl-_,ctrl-@,ctrl-^,ctrl-_"

const execPoll, pidTimeout = 20 * time.Millisecond, 30 * time.Second

// Stdio says which streams of a process are wanted, and whether they are a terminal's.
type Stdio struct {
	Stdin, Stdout, Stderr, TTY bool
}

// Command is a process to run in a container, as the container's user.
type Command struct {
	Stdio
	Args []string
	Env  []string // added to the container's

	Height, Width uint // the terminal's first size, if known; ignored before API 1.42
}

// ExecState is the state of an exec. The Pid is 0 until the process has started, and stays 0 if
// it can't be.
type ExecState struct {
	Running  bool
	Pid      int
	ExitCode int
}

// Ended reports whether the process has exited, or has failed to start.
func (s ExecState) Ended() bool { return !s.Running && (s.Pid != 0 || s.ExitCode != 0) }

// Conn carries a process's stdio. One that isn't read blocks the container; closing it has Docker
// discard the rest of the output, and kills nothing.
type Conn struct {
	hijacked types.HijackedResponse
}

// Read reads the output, which Split takes apart.
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.hijacked.Reader.Read(p)
	if errors.Is(err, syscall.ECONNRESET) {
		err = io.EOF // The process ended without reading all of its input.
	}
	return n, err
}

// Write writes to stdin.
func (c *Conn) Write(p []byte) (int, error) { return c.hijacked.Conn.Write(p) }

// CloseWrite closes stdin. Where Docker keeps stdin open, for a terminal or a container without
// StdinOnce, it ends the output instead.
func (c *Conn) CloseWrite() error { return c.hijacked.CloseWrite() }

// Close lets go of the process.
func (c *Conn) Close() { c.hijacked.Close() }

// Split copies what was read from a Conn to the streams that it belongs to.
func Split(stdout, stderr io.Writer, output io.Reader, tty bool) (err error) {
	if tty {
		_, err = io.Copy(stdout, output)
	} else {
		_, err = stdcopy.StdCopy(stdout, stderr, output)
	}
	return err
}

// CreateExec returns the id of a new exec. A container that is paused or not running is a Conflict.
func (c *Client) CreateExec(ctx context.Context, id string, cmd Command) (string, error) {
	options := container.ExecOptions{
		Cmd: cmd.Args, Env: cmd.Env, Tty: cmd.TTY, DetachKeys: detachKeys,
		AttachStdin: cmd.Stdin, AttachStdout: cmd.Stdout, AttachStderr: cmd.Stderr,
	}
	if cmd.Height > 0 && cmd.Width > 0 {
		options.ConsoleSize = &[2]uint{cmd.Height, cmd.Width}
	}
	return call(ctx, c, "create_exec", func(ctx context.Context, api *client.Client) (string, error) {
		created, err := api.ContainerExecCreate(ctx, id, options)
		return created.ID, err
	})
}

// StartExec returns before the process has started. If it can't be, the cause comes on stdout.
func (c *Client) StartExec(ctx context.Context, execID string, tty bool) (*Conn, error) {
	return c.hijack(ctx, "start_exec", func(ctx context.Context, api *client.Client) (types.HijackedResponse, error) {
		return api.ContainerExecAttach(ctx, execID, container.ExecAttachOptions{Tty: tty})
	})
}

// InspectExec may block while Docker starts the process, or waits for its output to be read.
func (c *Client) InspectExec(ctx context.Context, execID string) (ExecState, error) {
	return call(ctx, c, "inspect_exec", func(ctx context.Context, api *client.Client) (ExecState, error) {
		details, err := api.ContainerExecInspect(ctx, execID)
		return ExecState{Running: details.Running, Pid: details.Pid, ExitCode: details.ExitCode}, err
	})
}

// AwaitExit returns the state of an exec whose output has ended. The first
// answer is nearly always the last.
func (c *Client) AwaitExit(ctx context.Context, id string) (ExecState, error) {
	state, err := c.pollExec(ctx, id, func(state ExecState) bool { return !state.Running })
	if err == nil && !state.Ended() {
		err = fmt.Errorf("the command never started, as its container stopped or was paused: %w", errdefs.ErrFailedPrecondition)
	}
	return state, err
}

// AwaitPid returns the id of an exec's process once it has one, or else 0.
func (c *Client) AwaitPid(ctx context.Context, id string) int {
	ctx, cancel := context.WithTimeout(ctx, pidTimeout)
	defer cancel()
	state, _ := c.pollExec(ctx, id, func(state ExecState) bool { return state.Pid != 0 || state.Ended() })
	return state.Pid
}

// pollExec inspects an exec, at growing intervals, until done says so.
func (c *Client) pollExec(ctx context.Context, id string, done func(ExecState) bool) (ExecState, error) {
	for delay := execPoll; ; delay = min(2*delay, time.Second) {
		state, err := c.InspectExec(ctx, id)
		if err != nil || done(state) {
			return state, err
		}
		if !calls.Sleep(ctx, delay) {
			return state, context.Cause(ctx)
		}
	}
}

// ResizeExec sets the size of an exec's terminal.
func (c *Client) ResizeExec(ctx context.Context, execID string, height, width uint) error {
	return c.do(ctx, "resize_exec", func(ctx context.Context, api *client.Client) error {
		return api.ContainerExecResize(ctx, execID, container.ResizeOptions{Height: height, Width: width})
	})
}

// Attach connects to the stdio of a container's main process.
func (c *Client) Attach(ctx context.Context, id string, stdio Stdio) (*Conn, error) {
	return c.hijack(ctx, "attach", func(ctx context.Context, api *client.Client) (types.HijackedResponse, error) {
		return api.ContainerAttach(ctx, id, container.AttachOptions{
			Stream: true, Stdin: stdio.Stdin, Stdout: stdio.Stdout, Stderr: stdio.Stderr, DetachKeys: detachKeys,
		})
	})
}

// ResizeContainer sets the size of a container's terminal.
func (c *Client) ResizeContainer(ctx context.Context, id string, height, width uint) error {
	return c.do(ctx, "resize_container", func(ctx context.Context, api *client.Client) error {
		return api.ContainerResize(ctx, id, container.ResizeOptions{Height: height, Width: width})
	})
}

// hijack is call for a request that upgrades its connection. Docker's client ignores the context
// once it has dialled, so the wait for the reply is cut short here.
func (c *Client) hijack(ctx context.Context, operation string, request func(context.Context, *client.Client) (types.HijackedResponse, error)) (*Conn, error) {
	return call(ctx, c, operation, func(ctx context.Context, api *client.Client) (*Conn, error) {
		var conn Conn
		done := make(chan error)
		go func() {
			var err error
			conn.hijacked, err = request(ctx, api)
			select {
			case done <- err:
			case <-ctx.Done():
				if err == nil {
					conn.Close()
				}
			}
		}()
		select {
		case err := <-done:
			if err != nil {
				return nil, err
			}
			return &conn, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
}
