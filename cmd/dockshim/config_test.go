//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// load returns the flags that are set, once a file has been read after a command line.
func load(t *testing.T, text string, read func(*pflag.FlagSet, string) ([]setting, error), args ...string) (string, error) {
	t.Helper()
	var o options
	command, path := &cobra.Command{}, filepath.Join(t.TempDir(), "file")
	o.addFlags(command, "/run/default.sock")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	} else if err := command.ParseFlags(args); err != nil {
		t.Fatal(err)
	}
	flags := command.Flags()
	settings, err := read(flags, path)
	if err == nil {
		_, err = o.apply(flags, settings)
	}
	var set []string
	for _, name := range changed(flags) {
		set = append(set, name+"="+flags.Lookup(name).Value.String())
	}
	return strings.Join(set, " "), err
}

func TestConfigKeysAreFlags(t *testing.T) {
	const both = "nri=false pinned-images=[a,b]"
	for text, want := range map[string]string{
		"":                                       "",
		"# nothing\n---\n":                       "",
		"nri: false\npinned-images: [a, b]\n":    both,
		"nri: False\npinned-images: a,b":         both,
		`{"nri": false, "pinned-images": "a,b"}`: both,
		"\ufeff---\r\nnri: 'false' # off\r\n\r\npinned-images:\r\n- a\r\n- b\r\n---\r\n": both,
		"cni-bin-dir: []\nmetrics-bind-addr: 9100\npod-cidr: \"\"\n":                     "cni-bin-dir=[] metrics-bind-addr=9100 pod-cidr=",
		"cni-conf-dir: &dir /x\ncni-bin-dir: [*dir]\n":                                   "cni-bin-dir=[/x] cni-conf-dir=/x",
	} {
		if got, err := load(t, text, readConfig); got != want || err != nil {
			t.Errorf("%q gives %q, %v; want %q", text, got, err, want)
		}
	}
	if got, err := load(t, "nri: true\npinned-images: [c]\npod-monitor: false\n", readConfig, "--nri=false", "--pinned-images=a,b"); got != both+" pod-monitor=false" || err != nil {
		t.Errorf("after flags, the file gives %q, %v", got, err)
	}
}

func TestABadConfigNamesTheLine(t *testing.T) {
	for _, line := range []string{
		"pod-holdr: pause", "--pod-holder: pause", "podHolder: pause", "config: /other", "buildinfo: true", "fail-swap-on: false",
		"pod-holder:", "pod-holder: both", "pod-holder: [pause]", "pinned-images: {a: b}", "pinned-images: [[a]]", "nri: maybe", "\tnri: true", "nri: a: b",
		"runtime-request-timeout: 30", "docker-log-size: 1", "docker-log-size: big", "pod-cidr: 10.0.0.0", "pinned-images: ['a b']",
		"pod-infra-container-image: A", "container-runtime-endpoint: tcp://127.0.0.1:1", "docker-endpoint: docker", "streaming-bind-addr: 127.0.0.1:99999",
		"metrics-bind-addr: 99999", "pprof-bind-addr: 127.0.0.1", "metrics-web-config-file: /absent", "nri-reject: [all]", "nri-request-timeout: -1s",
		"nri-registration-timeout: -1s", "runtime-cgroups: /", "runtime-cgroups-memory-limit: 1GiB", "network-plugin: kubenet", "log-level: loud",
		"---\nnri: true",
	} {
		if _, err := load(t, "fail-swap-on: true\n# Then:\n"+line+"\n", readConfig); !strings.Contains(fmt.Sprint(err), "line 3") {
			t.Errorf("%q gives %v", line, err)
		}
	}
	if _, err := load(t, "nri: a: b\n", readConfig); !strings.Contains(fmt.Sprint(err), "line 1") {
		t.Errorf("a bad first line gives %v", err)
	}
	if _, err := load(t, "\npod-holder=pause\n", readConfig); !strings.Contains(fmt.Sprint(err), "line 2: want a key") {
		t.Errorf("a flag's own spelling gives %v", err)
	}
}

func TestEachSpellingOfTheEnvironmentFileApplies(t *testing.T) {
	after := func(passedOn string) func(*pflag.FlagSet, string) ([]setting, error) {
		return func(flags *pflag.FlagSet, path string) ([]setting, error) {
			return readEnvironmentFile(flags, path, passedOn)
		}
	}
	const flags, want = "--nri=false --pinned-images a,b", "nri=false pinned-images=[a,b]"
	for _, text := range []string{
		`export DOCKSHIM_FLAGS="` + flags + `"`,
		"DOCKSHIM_FLAGS=\"\"\n  export DOCKSHIM_FLAGS='" + flags + "' # Ours.\n# DOCKSHIM_FLAGS=--nri\n",
		"\ufeffDOCKSHIM_FLAGS = " + flags + " # Ours.\r\nHTTP_PROXY=x\r\n",
		"# Ours.\rDOCKSHIM_FLAGS=" + flags + "\r",
		"; A comment.\nexport DOCKSHIM_FLAGS=\"--nri=false \\\n  --pinned-images=a\n  --pinned-images='b'\"\n",
	} {
		if got, err := load(t, text, after("")); got != want || err != nil {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
	// systemd has rules of its own for a line that it does read.
	if got, err := load(t, "DOCKSHIM_FLAGS=it's\n", after("it's")); got != "" || err != nil {
		t.Errorf("a line that systemd has passed on gives %q, %v", got, err)
	}
	for _, value := range []string{`"--nri=false`, "--no-such-flag", "nri", "--pod-cidr=x", `"$MORE --nri"`, `"--state-dir=a;b --nri"`} {
		if _, err := load(t, "\nexport DOCKSHIM_FLAGS="+value+"\n", after("--v=1")); !strings.Contains(fmt.Sprint(err), "line 2") {
			t.Errorf("%s gives %v", value, err)
		}
	}
}
