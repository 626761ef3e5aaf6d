package network

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"
)

// pluginGrace lets a plugin finish after its call is cancelled. One that is killed half way
// through writing a lease can leave what no DEL will find.
const pluginGrace = 2 * time.Second

// pluginRunner runs plugins for libcni, whose own runner kills a plugin at once, and leaves its
// children to go on adding after our DEL.
type pluginRunner struct {
	version.PluginDecoder
	// namespace, if there is one, is inherited, and its lock with it.
	namespace *os.File
}

func (*pluginRunner) FindInPath(plugin string, dirs []string) (string, error) {
	return invoke.FindInPath(plugin, dirs)
}

func (r *pluginRunner) ExecPlugin(ctx context.Context, path string, config []byte, env []string) ([]byte, error) {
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
