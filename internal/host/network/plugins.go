package network

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"
)

const (
	// pluginGrace lets a plugin finish after its call is cancelled. One that is killed half way
	// through writing a lease can leave what no DEL will find.
	pluginGrace = 2 * time.Second
	// A plugin cannot be run while an installer is writing it.
	busyTimeout, busyPoll = 5 * time.Second, 100 * time.Millisecond
	// forgivenTimeout bounds a plugin that waits for an agent which is gone for good.
	forgivenTimeout = 15 * time.Second
)

// pluginRunner runs plugins for libcni, whose own runner kills a plugin at once, and leaves its
// children to go on adding after our DEL.
type pluginRunner struct {
	version.PluginDecoder
	// namespace, if there is one, is inherited, and its lock with it.
	namespace *os.File
	// A forgiving runner collects failures in forgiven, so that each plugin of a list gets its turn.
	forgiving bool
	forgiven  error
}

func (r *pluginRunner) FindInPath(plugin string, dirs []string) (string, error) {
	path, err := invoke.FindInPath(plugin, dirs)
	return path, r.forgive(err)
}

func (r *pluginRunner) ExecPlugin(ctx context.Context, path string, config []byte, env []string) ([]byte, error) {
	if !r.forgiving {
		return r.runWhenWritten(ctx, path, config, env)
	} else if path == "" {
		return nil, nil
	}
	bounded, cancel := context.WithTimeout(ctx, forgivenTimeout)
	defer cancel()
	output, err := r.runWhenWritten(bounded, path, config, env)
	if err != nil && ctx.Err() == nil {
		err = r.forgive(fmt.Errorf("%s: %w", path, err))
	}
	return output, err
}

func (r *pluginRunner) forgive(err error) error {
	if !r.forgiving {
		return err
	}
	r.forgiven = errors.Join(r.forgiven, err)
	return nil
}

func (r *pluginRunner) runWhenWritten(ctx context.Context, path string, config []byte, env []string) (_ []byte, err error) {
	env, endSpan := tracePlugin(ctx, path, env)
	defer func() { endSpan(err) }()
	for start := time.Now(); ; time.Sleep(busyPoll) {
		output, err := r.run(ctx, path, config, env)
		if !errors.Is(err, syscall.ETXTBSY) || time.Since(start) > busyTimeout {
			return output, err
		}
	}
}

func (r *pluginRunner) run(ctx context.Context, path string, config []byte, env []string) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	graceful, expire := context.WithCancel(context.WithoutCancel(ctx))
	defer expire()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(pluginGrace, expire) })()

	var stdout, stderr bytes.Buffer
	plugin := exec.CommandContext(graceful, path)
	plugin.Env, plugin.Stdin, plugin.Stdout, plugin.Stderr = env, bytes.NewReader(config), &stdout, &stderr
	plugin.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	plugin.Cancel = func() error { return syscall.Kill(-plugin.Process.Pid, syscall.SIGKILL) }
	plugin.WaitDelay = pluginGrace
	if r.namespace != nil {
		plugin.ExtraFiles = []*os.File{r.namespace}
	}
	err := plugin.Run()
	if plugin.ProcessState != nil && plugin.ProcessState.Success() {
		return stdout.Bytes(), nil
	}
	if reported := (&types.Error{}); json.Unmarshal(stdout.Bytes(), reported) == nil && reported.Msg != "" {
		return nil, reported
	}
	return nil, fmt.Errorf("%w: %.1000q", err, bytes.TrimSpace(append(stderr.Bytes(), stdout.Bytes()...)))
}
