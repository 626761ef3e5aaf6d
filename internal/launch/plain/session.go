package plain

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/docker"
)

// Output that nobody reads would block the whole container inside Docker. So each session here ends when its client stalls.

// Exec runs a command as `docker exec` does.
func (l *Launcher) Exec(_ context.Context, c *container.Container, args []string, client container.Client) (exitCode int, _ error) {
	if err := l.docker.Outage(); err != nil {
		return 0, err
	}
	ctx := client.Reading
	id, err := l.engine.CreateExec(ctx, c.ID, docker.Command{
		Args: args, Env: deviceEnv(c), Height: uint(client.Size.Height), Width: uint(client.Size.Width),
		Stdio: docker.Stdio{Stdin: client.In != nil, Stdout: true, Stderr: !client.TTY, TTY: client.TTY},
	})
	if err != nil {
		return 0, err
	}
	cancelHangUp := func() bool { return false }
	if client.TTY {
		cancelHangUp = context.AfterFunc(ctx, func() { l.hangUp(context.WithoutCancel(ctx), c, id) })
	}
	conn, err := l.engine.StartExec(ctx, id, client.TTY)
	if err != nil {
		return 0, err
	}
	resize := func(ctx context.Context, size container.Size) error {
		return l.engine.ResizeExec(ctx, id, uint(size.Height), uint(size.Width))
	}
	if client.Size.Height > 0 {
		_ = resize(ctx, client.Size) // For an old Docker. It fails if the command was quick.
	}

	var pid atomic.Int64
	pid.Store(pidUnknown)
	go func() { pid.Store(int64(l.engine.AwaitPid(ctx, id))) }()
	outputEnded := make(chan struct{})
	stdout := &refusalFilter{stdout: client.Out, tty: client.TTY, notStarted: func() bool {
		return pid.Load() <= 0 && l.notStarted(ctx, id, client.TTY, outputEnded)
	}}
	client.Out = stdout
	err = relay(ctx, client, process{
		conn: conn, ended: outputEnded, tty: client.TTY, closeStdin: !client.TTY, pid: func() int { return int(pid.Load()) }, resize: resize,
	})
	if err != nil {
		return 0, err
	}
	cancelHangUp()
	if err := stdout.err(); err != nil {
		return 0, err
	}
	// All of the output has been sent, even if the client stalled over the last of it.
	state, err := l.engine.AwaitExit(context.WithoutCancel(ctx), id)
	return state.ExitCode, err
}

// hangUp tells the leader of a terminal's session that its client has gone. Docker would keep an abandoned shell for ever.
func (l *Launcher) hangUp(ctx context.Context, c *container.Container, execID string) {
	pid := l.engine.AwaitPid(ctx, execID)
	if pids, _ := l.node().Cgroups.Procs(c.Cgroup); slices.Contains(pids, pid) {
		_ = syscall.Kill(pid, syscall.SIGHUP)
	}
}

// Attach does as `docker attach` does.
func (l *Launcher) Attach(_ context.Context, c *container.Container, client container.Client) error {
	if err := l.docker.Outage(); err != nil {
		return err
	}
	ctx := client.Reading
	if client.TTY { // It wants a terminal's view, of a container that may have none.
		client.Err = client.Out
	}
	conn, err := l.engine.Attach(ctx, c.ID, docker.Stdio{Stdin: client.In != nil, Stdout: true, Stderr: true})
	if err != nil {
		return err
	}
	// Docker attaches to a stopped container too, and waits for it to start. No
	// input has been sent yet, so it was not this client that ended it.
	if details, err := l.engine.InspectContainer(ctx, c.ID); err != nil || !details.State.Running {
		conn.Close()
		if err != nil {
			return err
		}
		return fmt.Errorf("container %s has exited: %w", c.ID, errdefs.ErrFailedPrecondition)
	}
	return relay(ctx, client, process{
		conn: conn, tty: c.TTY, closeStdin: c.Stdin, pid: func() int { return c.Pid },
		resize: func(ctx context.Context, size container.Size) error {
			return l.engine.ResizeContainer(ctx, c.ID, uint(size.Height), uint(size.Width))
		},
	})
}
