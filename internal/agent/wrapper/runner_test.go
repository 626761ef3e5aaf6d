//go:build linux

package wrapper

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// detach is `runc exec --detach` for a script. That waits to be an orphan, or the shell might collect its exit code.
func detach(script string) string {
	return `for arg; do case $last in --process) cat "$arg" >"$out/process";; --pid-file) pids=$arg;; esac; last=$arg; done
		sh -c 'while kill -0 $0 2>/dev/null; do sleep 0.01; done; ` + script + `' $$ &
		printf $! >"$pids"`
}

// runner prepares a probe, and returns the pid that it has reported so far.
func (r *rig) runner() (_ *exec.Cmd, pid func() string) {
	request, err := json.Marshal(Command{ContainerID: containerID, Args: []string{"probe", "now"}, Env: []string{"MARK=1"}})
	must(r.t, err)
	report, err := os.Create(r.dir + "/pid")
	must(r.t, err)
	r.t.Cleanup(func() { _ = report.Close() })
	cmd := r.role("runner")
	cmd.Env = append(cmd.Env, "PATH=") // dockshim gives it none.
	cmd.Stdin, cmd.ExtraFiles = bytes.NewReader(request), []*os.File{report}
	return cmd, func() string { return r.read(report.Name()) }
}

func TestTheRunnerExitsAsItsCommandDoes(t *testing.T) {
	r := newRig(t)
	r.wantRun("create")
	for script, want := range map[string]int{"exit 0": 0, "exit 3": 3, "kill -KILL $$": 137, "kill -TERM $$": 143} {
		r.script(detach("echo $$; echo oops >&2; " + script))
		cmd, pid := r.runner()
		r.equal(script, fmt.Sprint(r.exitCode(cmd)), fmt.Sprint(want))
		r.equal("the output", fmt.Sprint(cmd.Stdout, cmd.Stderr), pid()+"\n oops\n")
	}
	left, err := filepath.Glob(r.folder.Path("exec-*"))
	must(t, err)
	r.equal("the files that are left", strings.Join(left, " "), "")
}

func TestTheRunnerGivesACommandWhatTheShimWould(t *testing.T) {
	r := newRig(t)
	create := r.call("create")
	create.Path, create.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -Sn 333; exec "$@"`, "sh"}, create.Args...)
	r.wantCommand(create, "gpu --all "+r.line("create"))

	defer unix.Umask(unix.Umask(0))
	r.script(detach(`ulimit -Sn; [ ! -e /proc/$$/fd/3 ] || echo it can report a pid`))
	cmd, _ := r.runner()
	r.equal("the exit code", fmt.Sprint(r.exitCode(cmd)), "0")
	r.equal("the limit on open files", fmt.Sprint(cmd.Stdout), "333\n")
	r.equalJSON("the process", r.recorded("process"), `{"args": ["probe", "now"], "env": ["OWN=1", "MARK=1"]}`)
	r.equal("the PATH", r.recorded("path"), r.path)
	r.equal("the folder and umask", r.recorded("place"), r.bundle+" 0022")
	if got := r.recorded("command"); !strings.HasPrefix(got, "gpu --all --root "+r.dir+"/root ") || !strings.HasSuffix(got, " "+containerID) {
		t.Errorf("got %q, want the container's runtime, root and id", got)
	}
}

// dockshim gives a command without a pid to Docker, so it must not have run.
func TestTheRunnerReportsNoPidForACommandThatDidNotStart(t *testing.T) {
	for words, spoil := range map[string]func(*rig){
		"gpu failed":      func(r *rig) { r.script(`rm "$out/command"; exit 1`) },
		"no such file":    func(r *rig) { r.script(`rm "$out/command"`) },
		"no usable edits": func(r *rig) { r.write(r.folder.Path("edits.json"), "{") },
		invocationFile:    func(r *rig) { must(r.t, os.Remove(r.folder.Path(invocationFile))) },
		"has no process":  func(r *rig) { r.write(r.spec(), "{}") },
	} {
		t.Run(words, func(t *testing.T) {
			r := newRig(t)
			r.wantRun("create")
			spoil(r)
			cmd, pid := r.runner()
			r.wantRefusal(cmd, words)
			r.equal("the pid", pid(), "")
		})
	}
}
