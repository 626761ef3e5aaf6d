package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
)

func wantFile(t *testing.T, file, want string) {
	t.Helper()
	if got, err := os.ReadFile(file); err != nil || string(got) != want {
		t.Errorf("%s holds %q, %v; want %q", file, got, err, want)
	}
}

func TestWhatTheKubeletSendsUnaskedRunsEverywhere(t *testing.T) {
	l := Limits{Unified: maps.Clone(unasked), Hugepages: map[string]uint64{"2MB": 0, "1GB": 0}}
	v2 := fixture(t, "v2")
	check(t, fixture(t, "v1").ApplyLimits(t.Context(), Cgroupfs, app, l))
	check(t, v2.ApplyLimits(t.Context(), Cgroupfs, app, l))
	for file, want := range map[string]string{"memory.oom.group": "1", "memory.swap.max": "0", "hugetlb.2MB.max": "0", "hugetlb.2MB.rsvd.max": "0"} {
		wantFile(t, v2.dir("", app)+"/"+file, want)
	}
	if err := v2.ApplyLimits(t.Context(), Cgroupfs, "/pod/gone", l); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a container that has exited: got %v", err)
	}
}

func TestLimitsAreRefusedByName(t *testing.T) {
	v1, v2 := fixture(t, "v1"), fixture(t, "v2")
	check(t, os.Chmod(v2.dir("", "/pod")+"/memory.current", 0o444))
	for _, c := range []struct {
		host       *Host
		key, value string
		kind       error
	}{
		{v1, "memory.high", "1000000", errdefs.ErrFailedPrecondition},
		{v2, "memory.nonsense", "1", errdefs.ErrFailedPrecondition},
		{v2, "memory.current", "1", errdefs.ErrFailedPrecondition},
		{v2, "cgroup.procs", "1", errdefs.ErrInvalidArgument},
		{v2, "../memory.max", "1", errdefs.ErrInvalidArgument},
		{v2, "memory.max/../../x", "1", errdefs.ErrInvalidArgument},
		{v2, "memory.high", "lots", errdefs.ErrInvalidArgument},
		{v2, "memory.high", "-1", errdefs.ErrInvalidArgument},
		{v2, "memory.oom.group", "", errdefs.ErrInvalidArgument},
	} {
		err := c.host.CheckLimits(Limits{Unified: map[string]string{c.key: c.value}})
		if !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.key) {
			t.Errorf("%s=%q: got %v, want %v", c.key, c.value, err, c.kind)
		}
	}
	for size, kind := range map[string]error{"2MB": errdefs.ErrFailedPrecondition, "../2MB": errdefs.ErrInvalidArgument} {
		if err := v1.CheckLimits(Limits{Hugepages: map[string]uint64{size: 2 << 20}}); !errors.Is(err, kind) || !strings.Contains(err.Error(), size) {
			t.Errorf("huge pages of %s: got %v, want %v", size, err, kind)
		}
	}
}

func TestHugePagesOnEitherSideOfAHybridHost(t *testing.T) {
	for _, files := range [][2]string{
		{"/hugetlb/hugetlb.2MB.limit_in_bytes", "/hugetlb/pod/app/hugetlb.2MB.limit_in_bytes"},
		{"/unified/pod/hugetlb.2MB.max", "/unified/pod/app/hugetlb.2MB.max"},
	} {
		h := fixture(t, "v1")
		put(t, h.root+files[0], "max")
		put(t, h.root+files[1], "max")
		check(t, h.ApplyLimits(t.Context(), Cgroupfs, app, Limits{Hugepages: map[string]uint64{"2MB": 4 << 20}}))
		wantFile(t, h.root+files[0], "max")
		wantFile(t, h.root+files[1], "4194304")
	}
}

func TestUnitProperties(t *testing.T) {
	for setting, want := range map[string]string{
		"memory.high=max":      "MemoryHigh=18446744073709551615 ",
		"memory.min=64M":       "MemoryMin=67108864 ",
		"memory.swap.max=0":    "MemorySwapMax=0 ",
		"cpu.max=12345 100000": "CPUQuotaPerSecUSec=130000 CPUQuotaPeriodUSec=100000 ",
		"cpuset.cpus=0-2,9":    "AllowedCPUs=[7 2] ",
		"io.weight=default 50": "IOWeight=50 ",
		"memory.oom.group=1":   "",
	} {
		key, value, _ := strings.Cut(setting, "=")
		properties, err := unitProperties(key, value)
		var got strings.Builder
		for _, p := range properties {
			fmt.Fprintf(&got, "%s=%v ", p.Name, p.Value.Value())
		}
		if err != nil || got.String() != want {
			t.Errorf("%s: got %q, %v; want %q", setting, &got, err, want)
		}
	}
}
