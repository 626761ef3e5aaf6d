package trial

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/host/node"
)

func recentDocker() *docker.Daemon {
	return &docker.Daemon{DefaultRuntime: "runc", SharesPIDs: true, FindsShims: true, Runtimes: map[string]docker.Runtime{
		"runc": {Command: []string{"runc"}}, "secure": {Command: []string{"/bin/runsc"}}, "wasm": {Shim: "io.containerd.wasmtime.v1"},
	}}
}

func addEntry(d *docker.Daemon) {
	d.Runtimes[wrapper.NamedRuntime] = docker.Runtime{Command: []string{wrapper.Path}}
}

func TestUnsupportedNamesTheObstacle(t *testing.T) {
	usual := func(*docker.Daemon) {}
	for _, c := range []struct {
		runtime         string
		edit            func(*docker.Daemon)
		problem, remedy string
	}{
		{"runc", usual, "", ""},
		{"runc", func(d *docker.Daemon) { d.FindsShims = false; addEntry(d) }, "", ""},
		{"runc", func(d *docker.Daemon) { d.FindsShims = false }, "must be told", Entry},
		{"runc", func(d *docker.Daemon) { d.SELinux = true }, "SELinux", ""},
		{"runc", func(d *docker.Daemon) { d.UsernsRemap = true }, "users and processes", ""},
		{"runc", func(d *docker.Daemon) { d.SharesPIDs = false }, "users and processes", ""},
		{"secure", usual, "", ""},
		{"secure", func(d *docker.Daemon) { d.FindsShims = false; addEntry(d) }, `"secure" is gVisor`, ""},
		{"wasm", usual, `"wasm" is a containerd shim`, ""},
		{wrapper.NamedRuntime, addEntry, "wrapper itself", ""},
	} {
		daemon := recentDocker()
		c.edit(daemon)
		got := Unsupported(&node.Node{Daemon: daemon}, c.runtime)
		if (got == nil) != (c.problem == "") || got.GetDockerRuntime() != "" ||
			!strings.Contains(got.GetProblem(), c.problem) || !strings.Contains(got.GetRemedy(), c.remedy) {
			t.Errorf("%s: got {%v}, want the problem %q and the remedy %q", c.runtime, got, c.problem, c.remedy)
		}
	}
}

func TestTheEntryOfTheRemedyIsASecondWayToTheWrapper(t *testing.T) {
	var config struct {
		Runtimes map[string]struct{ Path string }
	}
	must(t, json.Unmarshal([]byte("{"+Entry+"}"), &config))
	daemon := recentDocker()
	for name, entry := range config.Runtimes {
		daemon.Runtimes[name] = docker.Runtime{Command: []string{entry.Path}}
	}
	if got, want := runtimeNames(&node.Node{Daemon: daemon}), []string{wrapper.ShimRuntime, wrapper.NamedRuntime}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
