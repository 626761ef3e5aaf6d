package dockertest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

const cniSocket = "cni.sock"

// CNI is a folder of plugins that report to the test before and after they run the real plugin of
// their name. A fault on CNIAdd or CNIDel thus strikes before the work, and one on CNIAddDone or
// CNIDelDone after it. The plugins are links to the test binary, whose TestMain calls CNIPluginMain.
type CNI struct {
	// Dir is the folder to give as --cni-bin-dir.
	Dir string

	mu    sync.Mutex
	calls []CNICall
}

// A CNICall is one run of a real plugin.
type CNICall struct {
	Plugin, Command, ContainerID, NetNS, Args string
	// NetNSValid says whether NetNS was a network namespace at the time.
	NetNSValid bool
	Config     json.RawMessage
}

// NewCNI wraps the plugins of realDir in a new folder under dir, until the test ends.
func NewCNI(tb testing.TB, injector *Injector, dir, realDir string) *CNI {
	tb.Helper()
	c := &CNI{Dir: filepath.Join(dir, "cni-bin")}
	if err := linkPlugins(c.Dir, realDir); err != nil {
		tb.Fatal(err)
	}
	server, err := serve(filepath.Join(c.Dir, cniSocket), injector.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var call CNICall
		if err := decode(r, &call); err != nil {
			replyError(w, err)
			return
		}
		if !strings.HasSuffix(r.URL.Path, "-done") {
			c.mu.Lock()
			c.calls = append(c.calls, call)
			c.mu.Unlock()
		}
		_, _ = io.WriteString(w, realDir)
	})))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = server.Close() })
	return c
}

// Calls returns the calls so far for one sandbox, oldest first.
func (c *CNI) Calls(sandboxID string) []CNICall {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.calls), func(call CNICall) bool { return call.ContainerID != sandboxID })
}

func linkPlugins(dir, realDir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	plugins, err := os.ReadDir(realDir)
	if err != nil {
		return err
	}
	err = os.MkdirAll(dir, 0o700)
	for _, plugin := range plugins {
		err = errors.Join(err, os.Symlink(self, filepath.Join(dir, plugin.Name())))
	}
	return err
}

// CNIPluginMain acts as a plugin and exits, if the process was started as one. Otherwise it returns.
func CNIPluginMain() {
	if os.Getenv("CNI_COMMAND") == "" {
		return
	}
	output, err := runPlugin(filepath.Split(os.Args[0]))
	if err != nil && len(output) == 0 {
		const tryAgainLater = 11
		output = fmt.Appendf(nil, `{"code":%d,"msg":%q}`, tryAgainLater, err)
	}
	_, _ = os.Stdout.Write(output)
	if err != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

func runPlugin(dir, name string) ([]byte, error) {
	config, err := io.ReadAll(os.Stdin)
	if err != nil {
		return nil, err
	}
	call := CNICall{
		Plugin: name, Command: os.Getenv("CNI_COMMAND"), ContainerID: os.Getenv("CNI_CONTAINERID"),
		NetNS: os.Getenv("CNI_NETNS"), Args: os.Getenv("CNI_ARGS"), Config: config,
	}
	const nsfsMagic = 0x6e736673
	var fs syscall.Statfs_t
	call.NetNSValid = syscall.Statfs(call.NetNS, &fs) == nil && fs.Type == nsfsMagic
	realDir, err := report(dir, call, call.Command)
	if err != nil {
		return nil, err
	}
	// A runtime that gives up kills the plugin that it started, and that must reach the real one.
	runtime.LockOSThread()
	plugin := exec.Command(filepath.Join(realDir, name))
	plugin.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	plugin.Env = append(os.Environ(), "CNI_PATH="+realDir)
	plugin.Stdin, plugin.Stderr = bytes.NewReader(config), os.Stderr
	output, err := plugin.Output()
	if err != nil {
		return output, err
	}
	if _, err := report(dir, call, call.Command+"-done"); err != nil {
		return nil, err
	}
	return output, nil
}

// report tells the test of a step, and returns the folder of the real plugins if it may go on.
func report(dir string, call CNICall, step string) (string, error) {
	body, err := json.Marshal(call)
	if err != nil {
		return "", err
	}
	client := http.Client{Transport: socketTransport(filepath.Join(dir, cniSocket))}
	response, err := client.Post("http://test/cni/"+url.PathEscape(call.ContainerID)+"/"+step, "application/json", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(string(bytes.TrimSpace(answer)))
	}
	return string(answer), err
}
