//go:build linux

package wrapper

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/oci"
)

const (
	roleVariable, homeVariable = "TEST_ROLE", "TEST_HOME"
	// refused is the shim binary's exit code for a role that returns an error.
	refused = 2

	guardedSpec = `{"hostname": "web", "process": {"args": ["app"], "env": ["OWN=1"], "terminal": true}, "mounts": [],
		"linux": {"namespaces": [{"type": "network"}], "sysctl": {"` + oci.Guard + `": "1"}}}`

	// recorder stands in for a runtime or a shim. It keeps what it was given, and then runs a test's script.
	recorder = `#!/bin/sh
out=${0%/*}/../out
echo "${0##*/} $*" >"$out/command"
echo "$PATH" >"$out/path"
echo "$` + shimVariable + `" >"$out/shim"
echo "$(pwd -P) $(umask)" >"$out/place"
cat >"$out/stdin"
. "$out/script"
`
)

var containerID = strings.Repeat("c0", 32)

// The roles become other programs, so each is played by a child of the test.
func TestMain(m *testing.M) {
	runtime.LockOSThread()
	var code int
	var err error
	switch home := control.Home(os.Getenv(homeVariable)); os.Getenv(roleVariable) {
	case "wrapper":
		err = Wrap(home, os.Args[1:])
	case "front":
		bundle, _ := os.Getwd()
		err = BecomeRealShim(home.Containers().Folder(filepath.Base(bundle)), bundle, os.Args[1:])
	default:
		code = m.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = refused
	}
	os.Exit(code)
}

// rig is one container, with its bundle and the programs that may run it.
type rig struct {
	t      *testing.T
	dir    string
	bundle string
	path   string
	home   control.Home
	folder oci.Folder
	edits  *oci.Edits
}

// newRig saves edits for a container whose holder is the test itself.
func newRig(t *testing.T) *rig {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	r := &rig{
		t: t, dir: dir, bundle: filepath.Join(dir, "bundles", containerID), path: dir + "/bin:/usr/bin:/bin",
		home: control.Home(dir),
	}
	r.folder = r.home.Containers().Folder(containerID)
	for _, name := range []string{"runc", "gpu", realShim} {
		r.write(dir+"/bin/"+name, recorder)
	}
	r.script("")
	r.write(r.spec(), guardedSpec)
	// A holder is known by its pod's id in the name of its cgroup.
	cgroup, _, _ := strings.Cut(r.read("/proc/self/cgroup"), "\n")
	r.edits = &oci.Edits{
		Runtime: []string{"gpu", "--all"}, PodID: cgroup, HolderPID: os.Getpid(), Join: []specs.LinuxNamespaceType{specs.NetworkNamespace},
	}
	r.save()
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// deadline ends a wait that a fault would make endless.
func deadline() time.Time { return time.Now().Add(time.Minute) }

func (r *rig) save()              { must(r.t, r.folder.Save(r.edits)) }
func (r *rig) spec() string       { return r.bundle + "/config.json" }
func (r *rig) script(text string) { r.write(r.dir+"/out/script", text) }

func (r *rig) write(path, text string) {
	must(r.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700)))
}

// read returns "" for a file that is missing.
func (r *rig) read(path string) string {
	text, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		must(r.t, err)
	}
	return strings.TrimSpace(string(text))
}

// recorded is one of the recorder's notes of the last call.
func (r *rig) recorded(name string) string { return r.read(r.dir + "/out/" + name) }

func (r *rig) role(name string, args ...string) *exec.Cmd {
	program, err := os.Executable()
	must(r.t, errors.Join(err, os.RemoveAll(r.dir+"/out/command"), os.RemoveAll(r.bundle+"/log.json")))
	cmd := exec.CommandContext(r.t.Context(), program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = r.bundle, new(bytes.Buffer), new(bytes.Buffer)
	cmd.Env = []string{roleVariable + "=" + name, homeVariable + "=" + string(r.home), "PATH=" + r.path, "GORACE=atexit_sleep_ms=0"}
	return cmd
}

// line is what containerd's shim gives runc.
func (r *rig) line(verb string) string {
	operands := map[string]string{
		"create": " --bundle " + r.bundle + " --pid-file " + r.bundle + "/init.pid",
		"exec":   " --process " + r.dir + "/process.json --detach",
		"update": " --resources -",
	}
	return "--root " + r.dir + "/root --log " + r.bundle + "/log.json --log-format json " + verb + operands[verb] + " " + containerID
}

// wrapper prepares a call as from a shim that the front has started.
func (r *rig) wrapper(line string) *exec.Cmd {
	cmd := r.role("wrapper", strings.Fields(line)...)
	cmd.Env = append(cmd.Env, "PATH="+pathPrefix+r.path, shimVariable+"=/real/shim")
	return cmd
}

func (r *rig) call(verb string) *exec.Cmd { return r.wrapper(r.line(verb)) }

// exitCode runs a role, unless it has been started, and waits for it.
func (r *rig) exitCode(cmd *exec.Cmd) int {
	r.t.Helper()
	if cmd.Process == nil {
		must(r.t, cmd.Start())
	}
	if err := cmd.Wait(); !errors.As(err, new(*exec.ExitError)) {
		must(r.t, err)
	}
	return cmd.ProcessState.ExitCode()
}

func (r *rig) wantCommand(cmd *exec.Cmd, want string) {
	r.t.Helper()
	if code := r.exitCode(cmd); code != 0 {
		r.t.Fatalf("%q ended with %d: %s", cmd.Args[1:], code, cmd.Stderr)
	}
	r.equal("the command", r.recorded("command"), want)
}

// wantRun wants a call to reach the runtime that the rig's edits name.
func (r *rig) wantRun(verb string) {
	r.t.Helper()
	r.wantCommand(r.call(verb), "gpu --all "+r.line(verb))
}

func (r *rig) wantRefusal(cmd *exec.Cmd, words string) {
	r.t.Helper()
	if code := r.exitCode(cmd); code != refused || !strings.Contains(fmt.Sprint(cmd.Stderr), words) {
		r.t.Errorf("%q ended with %d and %q, want a refusal with %q", cmd.Args[1:], code, cmd.Stderr, words)
	}
	r.equal("what ran in spite of the refusal", r.recorded("command"), "")
}

func (r *rig) equal(what, got, want string) {
	r.t.Helper()
	if got != want {
		r.t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func (r *rig) equalJSON(what, got, want string) {
	r.t.Helper()
	var gotValue, wantValue any
	must(r.t, json.Unmarshal([]byte(want), &wantValue))
	if json.Unmarshal([]byte(got), &gotValue) != nil || !reflect.DeepEqual(gotValue, wantValue) {
		r.t.Errorf("%s: got\n%s\nwant\n%s", what, got, want)
	}
}
