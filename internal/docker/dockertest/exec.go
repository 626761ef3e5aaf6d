package dockertest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/pkg/stdcopy"
)

// A Command plays the process of an exec and returns its exit code. ctx ends when it is killed.
type Command func(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int

// notFound is the exit code by which a Command says that there is no such program.
const notFound = 127

// Builtin knows true, false, echo, cat and sleep.
func Builtin(ctx context.Context, args []string, stdin io.Reader, stdout, _ io.Writer) int {
	switch args[0] {
	case "true":
	case "false":
		return 1
	case "echo":
		_, _ = fmt.Fprintln(stdout, strings.Join(args[1:], " "))
	case "cat":
		_, _ = io.Copy(stdout, stdin)
	case "sleep":
		duration, err := time.ParseDuration(strings.Join(args[1:], "s") + "s")
		if err != nil {
			return 1
		}
		select {
		case <-time.After(duration):
		case <-ctx.Done():
			return exitKilled
		}
	default:
		return notFound
	}
	return 0
}

type execution struct {
	options   container.ExecOptions
	container *Container
	started   bool
	status    execStatus
}

type execStatus struct {
	ID, ContainerID string
	Running         bool
	ExitCode        *int
	Pid             int
}

func (e *Engine) createExec(w http.ResponseWriter, r *http.Request) error {
	x := &execution{status: execStatus{ID: newID()}}
	if err := decode(r, &x.options); err != nil {
		return err
	}
	if len(x.options.Cmd) == 0 {
		return refuse(http.StatusBadRequest, "No exec command specified")
	}
	err := e.with(r.PathValue("id"), func(c *Container) error {
		if c.Status != container.StateRunning {
			return refuse(http.StatusConflict, "container %s is %s", c.ID, c.Status)
		}
		x.container, x.status.ContainerID = c, c.ID
		e.execs[x.status.ID], c.execs = x, append(c.execs, x.status.ID)
		e.announce(c, events.ActionExecCreate+events.Action(": "+strings.Join(x.options.Cmd, " ")), "execID", x.status.ID)
		return nil
	})
	if err != nil {
		return err
	}
	return reply(w, http.StatusCreated, container.ExecCreateResponse{ID: x.status.ID})
}

func (e *Engine) withExec(r *http.Request, do func(*execution) error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	x, ok := e.execs[r.PathValue("id")]
	if !ok {
		return refuse(http.StatusNotFound, "No such exec instance: %s", r.PathValue("id"))
	}
	return do(x)
}

func (e *Engine) inspectExec(w http.ResponseWriter, r *http.Request) error {
	var status execStatus
	if err := e.withExec(r, func(x *execution) error { status = x.status; return nil }); err != nil {
		return err
	}
	return reply(w, http.StatusOK, status)
}

func (e *Engine) resizeExec(_ http.ResponseWriter, r *http.Request) error {
	return e.withExec(r, func(*execution) error { return nil })
}

func (e *Engine) startExec(w http.ResponseWriter, r *http.Request) error {
	if err := decode(r, &container.ExecStartOptions{}); err != nil {
		return err
	}
	// As in Docker, closing the connection kills nothing.
	ctx, kill := context.WithCancel(context.WithoutCancel(r.Context()))
	defer kill()
	var x *execution
	if err := e.withExec(r, func(found *execution) error { x = found; return e.launchExec(ctx, x, kill) }); err != nil {
		return err
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	stdin, stdout, stderr := io.Reader(buffered), stdcopy.NewStdWriter(conn, stdcopy.Stdout), stdcopy.NewStdWriter(conn, stdcopy.Stderr)
	if x.options.Tty {
		stdout, stderr = conn, conn
	}
	if !x.options.AttachStdin {
		stdin = strings.NewReader("")
	}
	_, _ = io.WriteString(conn, "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
	code := e.options.Exec(ctx, x.options.Cmd, stdin, stdout, stderr)
	e.endExec(x, code)
	if code == notFound { // Docker says so only once the exec shows as ended.
		_, _ = fmt.Fprintf(stdout, "exec: %q: executable file not found in $PATH\r\n", x.options.Cmd[0])
	}
	return nil
}

func (e *Engine) endExec(x *execution, code int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	// Docker keeps the PID of an exec that has ended, but here another process could come to own it,
	// so it becomes one that Linux never gives out. A missing binary never had one.
	x.status.Running, x.status.ExitCode, x.status.Pid = false, &code, 1<<23
	if code == notFound {
		x.status.Pid = 0
		if versions.LessThanOrEqualTo(e.api.max, "1.41") {
			code = 126 // as on Docker 20.10
		}
	}
	e.announce(x.container, events.ActionExecDie, "execID", x.status.ID, "exitCode", fmt.Sprint(code))
}

// launchExec marks x as running, and calls kill when its process or its container ends.
func (e *Engine) launchExec(ctx context.Context, x *execution, kill func()) error {
	if x.started || !x.container.Running() {
		return refuse(http.StatusConflict, "exec %s has run already, or its container has exited", x.status.ID)
	}
	if e.options.Processes {
		process, err := sleeper(0, func(*os.Process) { kill() })
		if err != nil {
			return err
		}
		x.status.Pid = process.Pid
		context.AfterFunc(ctx, func() { _ = process.Kill() })
	}
	x.started, x.status.Running = true, true
	e.announce(x.container, events.ActionExecStart+events.Action(": "+strings.Join(x.options.Cmd, " ")), "execID", x.status.ID)
	go func(exited <-chan struct{}) {
		select {
		case <-exited:
			kill()
		case <-ctx.Done():
		}
	}(x.container.exited)
	return nil
}
