package runtimecm

import (
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestParseMemoryLimit(t *testing.T) {
	const ram, refused = 10 << 30, -1
	for text, want := range map[string]int64{
		"": 0, "70%": 7 << 30, "100%": ram, "0.1%": 150 << 20, "150MiB": 150 << 20, "2Gi": 2 << 30, "1.5g": 3 << 29, "200000000": 200000000,
		"149MiB": refused, "0": refused, "0%": refused, "101%": refused, "NaN%": refused, "-1": refused, "lots": refused, "%": refused, "1e30": refused,
	} {
		got, err := parseMemoryLimit(text, ram)
		if err != nil {
			got = refused
		}
		if got != want {
			t.Errorf("%q gives %d, %v; want %d", text, got, err, want)
		}
	}
}

func FuzzParseMemoryLimit(f *testing.F) {
	for _, seed := range []string{"70%", "2Gi", "1e18k", "Inf", "NaN"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if limit, err := parseMemoryLimit(text, 1<<30); err == nil && text != "" && limit < minMemoryLimit {
			t.Errorf("%q gives %d", text, limit)
		}
	})
}

const swapsHeading = "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n"

func TestParseSwaps(t *testing.T) {
	got := parseSwaps(swapsHeading + "/dev/sda2   partition\t8388604\t\t0\t\t-2\n/my\\040swap   file\t\t1048572\t\t0\t\t-3\n")
	if !slices.Equal(got, []string{"/dev/sda2", "/my swap"}) || parseSwaps(swapsHeading) != nil || parseSwaps("") != nil {
		t.Errorf("got %q", got)
	}
}

func FuzzParseSwaps(f *testing.F) {
	f.Add("/swap file 1 0 -2\n\n")
	f.Fuzz(func(t *testing.T, rows string) {
		if devices := parseSwaps(swapsHeading + rows); (len(devices) == 0) != (strings.TrimSpace(rows) == "") {
			t.Errorf("%q gives %q", rows, devices)
		}
	})
}

func TestStatusOfThisProcess(t *testing.T) {
	if got := statusOf(os.Getpid()); got.parent != os.Getppid() || got.uid != strconv.Itoa(os.Getuid()) || got.name == "" {
		t.Errorf("got %+v", got)
	}
}

// A process chooses its own name, and must not choose its parent or user with it.
func FuzzParseStatus(f *testing.F) {
	f.Add("x\nPPid:\t1", 7)
	f.Add("Uid:\t0", 0)
	f.Fuzz(func(t *testing.T, name string, parent int) {
		parseStatus(name)
		name = strings.ReplaceAll(name, "\n", `\n`)
		got := parseStatus("Name:\t" + name + "\nPid:\t9\nPPid:\t" + strconv.Itoa(parent) + "\nUid:\t1000\t0\t0\t0\nGid:\t5\n")
		if want := (procStatus{name, parent, "1000"}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

const socketTable = `Num       RefCount Protocol Flags    Type St Inode Path
0000000012345678: 00000002 00000000 00010000 0001 01   812 /run/my docker.sock
0000000012345679: 00000003 00000000 00000000 0001 03 99813 /run/my docker.sock
000000001234567a: 00000002 00000000 00010000 0001 01 99814 @abstract
000000001234567b: 00000003 00000000 00000000 0001 03 99815
`

func TestParseListeners(t *testing.T) {
	if got := parseListeners(socketTable); !maps.Equal(got, map[string]string{"socket:[812]": "/run/my docker.sock"}) {
		t.Errorf("got %q", got)
	}
}

func FuzzParseListeners(f *testing.F) {
	f.Add(socketTable)
	f.Fuzz(func(t *testing.T, table string) {
		for link, path := range parseListeners(table) {
			if path == "" || !strings.Contains(table, strings.Trim(link, "socket:[]")+" "+path) {
				t.Errorf("%q gives %s %q", table, link, path)
			}
		}
	})
}

func FuzzFlagValue(f *testing.F) {
	f.Add("--containerd-namespace\x00x\x00--containerd", "/a=b")
	f.Fuzz(func(t *testing.T, cmdline, value string) {
		args := strings.Split(cmdline, "\x00")
		flagValue(args, "containerd")
		if strings.HasPrefix(value, "-") {
			value = "/" + value
		}
		for _, last := range [][]string{{"--containerd", value}, {"-containerd", value}, {"--containerd=" + value}} {
			if got := flagValue(slices.Concat(args, last, []string{"--containerd-namespace=y"}), "containerd"); got != value {
				t.Errorf("%q then %q gives %q", args, last, got)
			}
		}
	})
}
