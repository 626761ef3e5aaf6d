package wrapped

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/core/container"
)

// outputTimeout is the wait for a child that holds a command's output open. Docker waits as long.
const outputTimeout = 2 * time.Second

// Exec goes straight to runc, which halves the cost of a probe and needs neither Docker nor containerd.
// A command that runc can't start is given to Docker, which tells the causes apart.
func (l *Launcher) Exec(ctx context.Context, c *container.Container, command container.Command) (*runtimeapi.ExecSyncResponse, error) {
	request, err := json.Marshal(wrapper.Command{ContainerID: c.ID, Args: command.Args, Env: command.Env})
	if err != nil {
		return nil, err
	}
	pidReader, pidWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	stdout, stderr := container.NewOutputs()
	runner := &exec.Cmd{
		Path: l.wrapper, Args: []string{wrapper.RunnerName}, Env: []string{}, Stdin: bytes.NewReader(request), Stdout: stdout, Stderr: stderr,
		ExtraFiles: []*os.File{pidWriter}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}, WaitDelay: outputTimeout,
	}
	err = runner.Start()
	_ = pidWriter.Close()
	awaitPid := sync.OnceValue(func() (pid int) {
		defer pidReader.Close()
		_, _ = fmt.Fscanln(pidReader, &pid)
		return pid
	})
	if err == nil {
		ended := make(chan error, 1)
		go func() { ended <- runner.Wait() }()
		select {
		case err = <-ended:
		case <-ctx.Done():
			command.Abort(awaitPid)
			return nil, ctx.Err()
		}
	}
	pid := awaitPid()
	switch {
	case runner.ProcessState != nil && !runner.ProcessState.Exited():
		command.Abort(awaitPid)
		return nil, fmt.Errorf("the process that waited for the command was lost: %w", err)
	case pid == 0:
		klog.V(4).InfoS("Cannot run a command without Docker", "container", c.ID, "err", err)
		return l.plain.Exec(ctx, c, command)
	}
	return &runtimeapi.ExecSyncResponse{Stdout: stdout.Bytes, Stderr: stderr.Bytes, ExitCode: int32(runner.ProcessState.ExitCode())}, nil
}
