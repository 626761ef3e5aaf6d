//go:build linux

package wrapper

import (
	"reflect"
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

func TestOverlaysOfBothStoresAreUnderstood(t *testing.T) {
	for _, c := range []struct {
		mountPoint, options string
		want                overlay
	}{
		{
			"/d/overlay2/c/merged", "rw,lowerdir=l/A:l/B,upperdir=c/diff,workdir=c/work,index=off",
			overlay{[]string{"/d/overlay2/l/A", "/d/overlay2/l/B"}, "/d/overlay2/c/diff", []string{"index=off", "upperdir=/d/overlay2/c/diff", "workdir=/d/overlay2/c/work"}},
		},
		{
			"/d/rootfs/overlayfs/c", "rw,seclabel,lowerdir=2/fs:1/fs,upperdir=/s/3/fs,workdir=/s/3/work",
			overlay{[]string{"/s/2/fs", "/s/1/fs"}, "/s/3/fs", []string{"upperdir=/s/3/fs", "workdir=/s/3/work"}},
		},
		{
			"/m", "rw,lowerdir+=/a,lowerdir+=/b,upperdir=/s/3/fs,workdir=/s/3/work",
			overlay{[]string{"/a", "/b"}, "/s/3/fs", []string{"upperdir=/s/3/fs", "workdir=/s/3/work"}},
		},
	} {
		if got := parseOverlay(c.mountPoint, c.options); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", c.options, got, c.want)
		}
	}
}
