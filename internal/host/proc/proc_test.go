package proc

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestFlag(t *testing.T) {
	for command, want := range map[string]string{
		"dockerd -H fd://":                      "",
		"dockerd --config-file=/a.json --debug": "/a.json",
		"dockerd --config-file /b.json":         "/b.json",
		"dockerd --config-file":                 "",
	} {
		if got := Args(strings.Fields(command)).Flag("config-file"); got != want {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}

func FuzzFlag(f *testing.F) {
	f.Add("--containerd-namespace\x00x\x00--containerd", "/a=b")
	f.Fuzz(func(t *testing.T, cmdline, value string) {
		args := Args(strings.Split(cmdline, "\x00"))
		args.Flag("containerd")
		if strings.HasPrefix(value, "-") {
			value = "/" + value
		}
		for _, last := range []Args{{"--containerd", value}, {"-containerd", value}, {"--containerd=" + value}} {
			if got := slices.Concat(args, last, Args{"--containerd-namespace=y"}).Flag("containerd"); got != value {
				t.Errorf("%q then %q gives %q", args, last, got)
			}
		}
	})
}

func TestParent(t *testing.T) {
	if got := Parent(os.Getpid()); got != os.Getppid() {
		t.Errorf("our parent is %d, not %d", os.Getppid(), got)
	}
	if got := Parent(-1); got != 0 {
		t.Errorf("a process that doesn't exist has the parent %d", got)
	}
}
