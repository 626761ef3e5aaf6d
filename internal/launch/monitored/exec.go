package monitored

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v2"
	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/container"
)

const (
	// How long the output of a command's children is waited for. The kubelet gives a probe a second by default.
	probeLinger, streamLinger = 200 * time.Millisecond, 2 * time.Second
	// pidTimeout bounds the wait for a command that is slow to start, and is to be killed.
	pidTimeout, pidPoll = 30 * time.Second, 20 * time.Millisecond
)

// errLeftToDocker means that the monitor has lost what it needs to know of a container.
var errLeftToDocker = errors.New("the monitor cannot serve the container")

// ExecSync needs neither Docker nor containerd.
func (l *Launcher) ExecSync(ctx context.Context, c *container.Container, command container.Command) (*runtimeapi.ExecSyncResponse, error) {
	stdout, stderr := container.NewOutputs()
	request := &control.ExecRequest{ContainerId: c.ID, ExecId: rand.Text(), Args: command.Args, Env: command.Env, Linger: int64(probeLinger)}
	// The call outlives a time-out, as the monitor knows the command's pid only for as long as it lasts.
	type result struct {
		reply *control.ExecResponse
		err   error
	}
	ended := make(chan result, 1)
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer cancel()
		reply, err := l.run(running, c, request, container.Client{Out: stdout, Err: stderr})
		ended <- result{reply, err}
	}()
	abort := func() {
		command.Abort(func() int { return l.findToKill(running, c, request.GetExecId()) })
		time.AfterFunc(pidTimeout, cancel)
	}

	var r result
	select {
	case r = <-ended:
	case <-ctx.Done():
		abort()
		return nil, ctx.Err()
	}
	switch {
	case errors.Is(r.err, errLeftToDocker):
		return l.plain.ExecSync(ctx, c, command)
	case r.err != nil:
		abort()
		return nil, r.err
	case r.reply.GetRefusal() != "":
		return &runtimeapi.ExecSyncResponse{Stderr: []byte(r.reply.GetRefusal() + "\n"), ExitCode: r.reply.GetExitCode()}, nil
	}
	return &runtimeapi.ExecSyncResponse{Stdout: stdout.Bytes, Stderr: stderr.Bytes, ExitCode: r.reply.GetExitCode()}, nil
}

// findToKill waits for a command's pid, and returns 0 once ctx has ended. In a gVisor pod a command has none, so the monitor is asked to kill it.
func (l *Launcher) findToKill(ctx context.Context, c *container.Container, execID string) (pid int) {
	_ = l.ask(ctx, c, func(monitor *control.Client) error {
		for {
			state, _ := monitor.Task.State(ctx, &taskapi.StateRequest{ID: c.ID, ExecID: execID})
			pid = int(state.GetPid())
			if edits := l.Edits(c.ID); pid != 0 && edits != nil && edits.GVisor != nil {
				pid = 0
				_, err := monitor.Task.Kill(ctx, &taskapi.KillRequest{ID: c.ID, ExecID: execID, Signal: uint32(unix.SIGKILL)})
				return err
			}
			if pid != 0 || !calls.Sleep(ctx, pidPoll) {
				return nil
			}
		}
	})
	return pid
}

// Exec lets a client read as slowly as it likes. That holds up nothing but its own command.
func (l *Launcher) Exec(ctx context.Context, c *container.Container, args []string, client container.Client) (exitCode int, _ error) {
	reply, err := l.run(ctx, c, &control.ExecRequest{
		ContainerId: c.ID, ExecId: rand.Text(), Args: args, Linger: int64(streamLinger),
		Terminal: client.TTY, Height: uint32(client.Size.Height), Width: uint32(client.Size.Width),
	}, client)
	if errors.Is(err, errLeftToDocker) {
		return l.plain.Exec(ctx, c, args, client)
	} else if reply.GetRefusal() != "" {
		return 0, fmt.Errorf("cannot start the command: %s", reply.GetRefusal())
	}
	return int(reply.GetExitCode()), err
}

// run returns once the command has ended, and the client has all of its output.
func (l *Launcher) run(ctx context.Context, c *container.Container, request *control.ExecRequest, client container.Client) (reply *control.ExecResponse, err error) {
	monitor, err := l.monitorForExec(ctx, c)
	if err != nil {
		return nil, leftToDocker(c, err)
	}
	defer monitor.Close()
	go resize(ctx, monitor, c.ID, request.GetExecId(), client)
	err = l.relay(ctx, c, client, func(fifos *control.Stdio) (err error) {
		request.Stdio = fifos
		reply, err = monitor.Control.Exec(ctx, request)
		return err
	})
	switch {
	case status.Code(err) == codes.NotFound:
		return nil, leftToDocker(c, err)
	case reply.GetRefusal() != "" && c.ProcessEnded():
		return nil, fmt.Errorf("container %s is not running: %w", c.ID, errdefs.ErrFailedPrecondition)
	}
	return reply, err
}

// monitorForExec starts one if need be, since the pod of an earlier release has none.
func (l *Launcher) monitorForExec(ctx context.Context, c *container.Container) (*control.Client, error) {
	if monitor, err := control.Dial(ctx, l.monitors.home.Socket(c.PodID)); err == nil {
		return monitor, nil
	}
	edits, err := l.edits.load(c.ID)
	if err == nil {
		err = l.monitors.Ensure(ctx, c.PodID, edits.HolderPID)
	}
	if err != nil {
		return nil, err
	}
	return control.Dial(ctx, l.monitors.home.Socket(c.PodID))
}

func leftToDocker(c *container.Container, cause error) error {
	klog.V(4).InfoS("Cannot run a command without Docker", "container", c.ID, "err", cause)
	return errLeftToDocker
}

// Attach gives the client all of the output, where Docker's copy may have gaps.
func (l *Launcher) Attach(_ context.Context, c *container.Container, client container.Client) error {
	ctx := client.Reading // One that has stalled would hold up the container itself.
	if client.TTY {       // It wants a terminal's view, of a container that may have none.
		client.Err = client.Out
	}
	err := l.ask(ctx, c, func(monitor *control.Client) error {
		go resize(ctx, monitor, c.ID, "", client)
		return l.relay(ctx, c, client, func(fifos *control.Stdio) error {
			defer context.AfterFunc(ctx, monitor.Close)()
			_, err := monitor.Control.Attach(ctx, &control.AttachRequest{ContainerId: c.ID, Stdio: fifos, CloseStdin: c.StdinOnce && !c.TTY})
			return err
		})
	})
	if status.Code(err) == codes.NotFound || errors.Is(err, errNoMonitor) {
		return fmt.Errorf("container %s has exited, or closed its output: %w", c.ID, errdefs.ErrFailedPrecondition)
	}
	return err
}

// resize lasts as long as the client's session.
func resize(ctx context.Context, monitor *control.Client, id, execID string, client container.Client) {
	if client.Resizes == nil {
		return
	}
	for size := range client.Resizes {
		request := &taskapi.ResizePtyRequest{ID: id, ExecID: execID, Height: uint32(size.Height), Width: uint32(size.Width)}
		_, err := monitor.Task.ResizePty(ctx, request)
		for status.Code(err) == codes.NotFound && calls.Sleep(ctx, pidPoll) { // The command has yet to reach the monitor.
			_, err = monitor.Task.ResizePty(ctx, request)
		}
	}
}
