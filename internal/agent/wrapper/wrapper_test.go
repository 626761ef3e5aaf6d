//go:build linux

package wrapper

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

func TestTheShimsCommandLinesAreUnderstood(t *testing.T) {
	id, other := strings.Repeat("a1", 32), strings.Repeat("b2", 32)
	const global = "--root /run/runc --log /bundle/log.json --log-format json --systemd-cgroup "
	for line, want := range map[string][3]string{
		global + "create --bundle " + other + " --pid-file /init.pid --no-pivot " + id: {"create", id, other},
		global + "create --bundle=/b --console-socket /tty " + id:                      {"create", id, "/b"},
		global + "exec --process /p --detach --pid-file /x.pid " + id:                  {"exec", id, "/p"},
		global + "update --resources - " + id:                                          {"update", id, "-"},
		global + "kill --all " + id + " 9":                                             {"kill", id, ""},
		global + "ps --format json " + id:                                              {"ps", id, ""},
		"--root create features":                                                       {"features", "", ""},
		"--version":                                                                    {"", "", ""},
	} {
		c := parseCall(strings.Fields(line))
		if got := [3]string{c.verb, c.id, c.flags["--bundle"] + c.flags["--process"] + c.flags["--resources"]}; got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestAFlagIsReplacedInEitherSpelling(t *testing.T) {
	for line, want := range map[string]string{
		"--log /old create --bundle /old --pid-file /old/pid": "--log /old create --bundle /new --pid-file /old/pid",
		"create --bundle=/old --pid-file /old/pid":            "create --bundle=/new --pid-file /old/pid",
	} {
		c := parseCall(strings.Fields(line))
		c.replace("--bundle", "/new")
		if got := strings.Join(c.args, " "); got != want || c.flags["--bundle"] != "/new" {
			t.Errorf("%s: got %s, with the flags %v", line, got, c.flags)
		}
	}
}

func TestCreateEditsTheSpecAndBecomesTheRuntime(t *testing.T) {
	r := newRig(t)
	if r.folder.WasInvoked() {
		t.Error("the wrapper counts as called before it was")
	}
	defer unix.Umask(unix.Umask(0))
	r.wantRun("create")
	r.equalJSON("the spec", r.read(r.spec()), fmt.Sprintf(`{"process": {"args": ["app"], "env": ["OWN=1"], "terminal": true}, "mounts": [],
		"linux": {"namespaces": [{"type": "network", "path": "/proc/%d/ns/net"}], "resources": {}}}`, os.Getpid()))
	r.equal("the runtime's PATH", r.recorded("path"), r.path)
	r.equal("its folder and umask", r.recorded("place"), "/ 0022")
	r.equal("what it sees of the front", r.recorded("shim"), "")
	r.equal("the shim that containerd will look for", r.read(r.bundle+"/shim-binary-path"), "/real/shim")
	l, err := r.folder.LoadInvocation()
	must(t, err)
	r.equal("the invocation", fmt.Sprintln(l.Root, l.Bundle, l.PIDFile, l.Path), fmt.Sprintln(r.dir+"/root", r.bundle, r.bundle+"/init.pid", r.path))
	if !r.folder.WasInvoked() {
		t.Error("the wrapper does not count as called")
	}
}

func TestEveryCallGoesToTheContainersRuntime(t *testing.T) {
	r := newRig(t)
	for _, verb := range []string{"create", "start", "state", "ps", "pause", "resume", "kill", "delete"} {
		r.wantRun(verb)
	}
	r.script("exit 7")
	r.equal("the exit code", fmt.Sprint(r.exitCode(r.call("kill"))), "7")
	r.script("")
	r.wantCommand(r.wrapper("--version"), "runc --version")
}

func TestExecAndUpdateRepeatTheEdits(t *testing.T) {
	r := newRig(t)
	adjustment, err := oci.Adjustment{}.With(&specs.Spec{Process: &specs.Process{Args: []string{"replaced"}, Env: []string{"ADDED=1"}}})
	must(t, err)
	r.edits.Adjustment, r.edits.Limits = adjustment, oci.Limits{Memory: 4096}
	r.save()

	r.write(r.dir+"/process.json", `{"args": ["probe"], "env": ["OWN=1"], "user": {"uid": 7}}`)
	r.wantRun("exec")
	r.equalJSON("the exec's process", r.read(r.dir+"/process.json"), `{"args": ["probe"], "env": ["OWN=1", "ADDED=1"], "user": {"uid": 7}}`)

	const asked, want = `{"cpu": {"shares": 2}, "memory": {"limit": 6291456}}`, `{"cpu": {"shares": 2}, "memory": {"limit": 4096}}`
	update := r.call("update")
	update.Stdin = strings.NewReader(asked)
	r.wantCommand(update, "gpu --all "+r.line("update"))
	r.equalJSON("the limits on standard input", r.recorded("stdin"), want)

	r.write(r.dir+"/limits", asked)
	line := "update --resources " + r.dir + "/limits " + containerID
	r.wantCommand(r.wrapper(line), "gpu --all "+line)
	r.equalJSON("the limits in a file", r.read(r.dir+"/limits"), want)
}

func TestTheSystemdFlagIsGivenOnce(t *testing.T) {
	r := newRig(t)
	r.edits.SystemdCgroup = true
	r.save()
	line := r.line("create")
	r.wantCommand(r.wrapper(line), "gpu --all --systemd-cgroup "+line)
	line = "--systemd-cgroup " + r.line("delete")
	r.wantCommand(r.wrapper(line), "gpu --all "+line)
}

func TestWithoutUsableEditsAContainerCanOnlyBeEnded(t *testing.T) {
	for name, text := range map[string]string{
		"missing": "", "cut": `{"runtime":["gp`, "empty": "{}", "newer": `{"runtime":["gpu"],"restriction":true}`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			spoil := func() {
				must(t, r.folder.Remove())
				if text != "" {
					r.write(r.folder.Path("edits.json"), text)
				}
			}
			spoil()
			for _, verb := range []string{"create", "run", "restore"} {
				r.wantRefusal(r.wrapper(strings.Replace(r.line("create"), " create ", " "+verb+" ", 1)), "no usable edits")
			}
			r.equal("the spec", r.read(r.spec()), guardedSpec)

			// From here on, its spec no longer has the guard.
			r.save()
			r.wantRun("create")
			spoil()
			for _, verb := range []string{"start", "exec", "update"} {
				r.wantRefusal(r.call(verb), "no usable edits")
			}
			for _, verb := range []string{"state", "kill", "delete"} {
				r.wantCommand(r.call(verb), "runc "+r.line(verb))
			}
		})
	}
}

func TestTheShimFindsTheCauseInRuncsLog(t *testing.T) {
	r := newRig(t)
	must(t, r.folder.Remove())
	r.wantRefusal(r.call("create"), "no usable edits")
	var entry struct{ Level, Msg string }
	must(t, json.Unmarshal([]byte(r.read(r.bundle+"/log.json")), &entry))
	if entry.Level != "error" || !strings.Contains(entry.Msg, containerID+" has no usable edits") {
		t.Errorf("got %+v, want an error that names the container", entry)
	}
}

func TestNoContainerJoinsAHolderThatHasEnded(t *testing.T) {
	zombie := exec.Command("true")
	must(t, zombie.Start())
	must(t, unix.Waitid(unix.P_PID, zombie.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil))
	defer func() { must(t, zombie.Wait()) }()
	for name, edit := range map[string]func(*oci.Edits){
		"it is gone":          func(e *oci.Edits) { e.HolderPID = 1 << 30 },
		"it is a zombie":      func(e *oci.Edits) { e.HolderPID = zombie.Process.Pid },
		"another has its pid": func(e *oci.Edits) { e.PodID = containerID },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			edit(r.edits)
			r.save()
			r.wantRefusal(r.call("create"), "has ended")
			r.equal("the spec", r.read(r.spec()), guardedSpec)
		})
	}
}

func TestWhatCannotBeEditedDoesNotRun(t *testing.T) {
	r := newRig(t)
	r.wantRefusal(r.call("exec"), "process.json")
	r.wantRefusal(r.call("update"), "JSON")
	r.write(r.spec(), "{")
	r.wantRefusal(r.call("create"), "JSON")

	r.edits.Runtime = []string{"uninstalled"}
	r.save()
	r.wantRefusal(r.call("start"), "uninstalled")
}

func TestARuntimeThatWouldDropAnAdjustmentIsRefused(t *testing.T) {
	r := newRig(t)
	adjustment, err := oci.Adjustment{}.With(&specs.Spec{Linux: &specs.Linux{NetDevices: map[string]specs.LinuxNetDevice{"eth1": {}}}})
	must(t, err)
	r.edits.Adjustment = adjustment
	r.save()
	knowing := func(version string) {
		r.script(`[ "$2" != features ] || { rm "$out/command"; echo '{"ociVersionMax": "` + version + `"}'; }`)
	}
	knowing("1.2.1")
	r.wantRefusal(r.call("create"), "too old for linux.netDevices")
	knowing("1.3.0")
	r.wantRun("create")
}
