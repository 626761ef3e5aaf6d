package plain

import (
	"context"
	"fmt"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/docker"
)

// ExecSync fails at once while Docker is out of touch. A probe that timed out instead would count against the container.
func (l *Launcher) ExecSync(ctx context.Context, c *container.Container, command container.Command) (*runtimeapi.ExecSyncResponse, error) {
	if err := l.docker.Outage(); err != nil {
		return nil, err
	}
	execID, err := l.engine.CreateExec(ctx, c.ID, docker.Command{
		Args: command.Args, Env: append(deviceEnv(c), command.Env...), Stdio: docker.Stdio{Stdout: true, Stderr: true},
	})
	if err != nil {
		return nil, err
	}
	reply, err := collect(ctx, l.engine, execID)
	if err != nil {
		command.Abort(func() int { return l.engine.AwaitPid(context.WithoutCancel(ctx), execID) })
	}
	return reply, err
}

func collect(ctx context.Context, engine *docker.Client, execID string) (*runtimeapi.ExecSyncResponse, error) {
	conn, err := engine.StartExec(ctx, execID, false)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Close)()

	stdout, stderr := container.NewOutputs()
	if err := docker.Split(stdout, stderr, conn, false); err != nil {
		return nil, fmt.Errorf("read the command's output: %w", err)
	}
	state, err := engine.AwaitExit(ctx, execID)
	if err != nil {
		return nil, err
	}
	if state.Pid == 0 { // Docker says on stdout why a command couldn't start.
		stdout, stderr = stderr, stdout
	}
	return &runtimeapi.ExecSyncResponse{Stdout: stdout.Bytes, Stderr: stderr.Bytes, ExitCode: int32(state.ExitCode)}, nil
}
