//go:build linux

package wrapper

import (
	"strings"
	"testing"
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
