package runtimecm

import (
	"maps"
	"os"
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

func TestSwapDevicesAreNamed(t *testing.T) {
	const heading = "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n"
	proc := t.TempDir()
	must(t, checkSwapOff(proc))
	must(t, os.WriteFile(proc+"/swaps", []byte(heading), 0o600))
	must(t, checkSwapOff(proc))
	must(t, os.WriteFile(proc+"/swaps", []byte(heading+"/dev/sda2   partition\t8388604\t\t0\t\t-2\n/my\\040swap   file\t\t1048572\t\t0\t\t-3\n"), 0o600))
	if err := checkSwapOff(proc); err == nil || err.Error() != "swap is on: /dev/sda2, /my swap" {
		t.Errorf("got %v", err)
	}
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
