package cgroup

import (
	"errors"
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

// kubeletDefaults is what Kubernetes 1.37 sends on cgroup v2 for a container that asks for nothing.
func kubeletDefaults() Limits {
	return Limits{
		Unified:   map[string]string{"memory.oom.group": "1", "memory.swap.max": "0", "memory.min": "0", "memory.low": "0", "memory.high": "max"},
		Hugepages: map[string]uint64{"2MB": 0, "1GB": 0},
	}
}

// The fixture has no scope, so any call to systemd would fail.
func TestKubeletDefaultsNeedNoCallToSystemd(t *testing.T) {
	v2 := fixture(t, "v2")
	check(t, v2.ApplyLimits(t.Context(), Systemd, app, kubeletDefaults()))
	for file, want := range map[string]string{"memory.oom.group": "1", "memory.swap.max": "0", "hugetlb.2MB.max": "0", "hugetlb.2MB.rsvd.max": "0"} {
		wantFile(t, v2.dir("", app)+"/"+file, want)
	}
}

func TestSystemdIsToldOfAnUnusualSettingOnlyOnce(t *testing.T) {
	v2, l := fixture(t, "v2"), Limits{Unified: map[string]string{"pids.max": "77"}}
	for _, cgroup := range []string{"/pod", app} {
		put(t, v2.dir("", cgroup)+"/pids.max", "max\n")
	}
	if v2.ApplyLimits(t.Context(), Systemd, app, l) == nil {
		t.Error("systemd was not told of a new setting")
	}
	check(t, v2.ApplyLimits(t.Context(), Systemd, app, l))
}

func TestKubeletDefaultsRunOnNodesThatLackThem(t *testing.T) {
	check(t, fixture(t, "v1").ApplyLimits(t.Context(), Cgroupfs, app, kubeletDefaults()))
	for key := range kubeletDefaults().Unified {
		v2 := fixture(t, "v2")
		check(t, errors.Join(os.Remove(v2.dir("", "/pod")+"/"+key), os.Remove(v2.dir("", app)+"/"+key)))
		check(t, v2.ApplyLimits(t.Context(), Cgroupfs, app, kubeletDefaults()))
	}
}

func TestHugePagesRunWithoutTheirController(t *testing.T) {
	check(t, fixture(t, "v1").ApplyLimits(t.Context(), Cgroupfs, app, Limits{Hugepages: map[string]uint64{"2MB": 4 << 20}}))
}

func TestSizesMayHaveASuffix(t *testing.T) {
	v2 := fixture(t, "v2")
	check(t, v2.ApplyLimits(t.Context(), Cgroupfs, app, Limits{Unified: map[string]string{"memory.min": "64M"}}))
	wantFile(t, v2.dir("", app)+"/memory.min", "67108864")
}

func TestOnlyAnExitExcusesAFailure(t *testing.T) {
	l := Limits{Unified: map[string]string{"memory.high": "4096"}}
	for name, fail := range map[string]func(h *Host, file string) error{
		"the write fails": func(h *Host, file string) error {
			check(t, errors.Join(os.Remove(file), os.Symlink("/dev/full", file)))
			return h.ApplyLimits(t.Context(), Cgroupfs, app, l)
		},
		"the file is missing": func(h *Host, file string) error {
			check(t, os.RemoveAll(file))
			return h.ApplyLimits(t.Context(), Cgroupfs, app, l)
		},
		"systemd has no such scope": func(h *Host, _ string) error {
			return h.UpdateLimits(t.Context(), Systemd, app, Limits{}, l)
		},
	} {
		h := fixture(t, "v2")
		dir := h.dir("", app)
		if err := fail(h, dir+"/memory.high"); err == nil {
			t.Errorf("%s, and the container runs: got no error", name)
		}
		put(t, dir+"/cgroup.procs", "")
		if err := fail(h, dir+"/memory.high"); err != nil {
			t.Errorf("%s, and the container has exited: got %v", name, err)
		}
	}
	check(t, fixture(t, "v2").ApplyLimits(t.Context(), Systemd, "/pod/gone", l))
}

func TestOnlyWhatSystemdResetIsRestored(t *testing.T) {
	h := fixture(t, "v2")
	asked := map[string]string{"memory.oom.group": "1", "memory.swap.max": "0", "memory.min": "5000", "memory.high": "8192"}
	// The kernel ends what it prints with a newline, so a file that has one was not written to.
	files := map[string][2]string{
		"memory.oom.group": {"1\n", "1\n"},
		"memory.swap.max":  {"max\n", "0"},
		"memory.min":       {"4096\n", "4096\n"},
		"memory.high":      {"max\n", "8192"},
		"memory.low":       {"0\n", "0\n"},
	}
	for file, content := range files {
		put(t, h.dir("", app)+"/"+file, content[0])
	}
	check(t, h.RestoreLimits(app, asked))
	for file, content := range files {
		wantFile(t, h.dir("", app)+"/"+file, content[1])
	}
	check(t, h.RestoreLimits("/pod/gone", asked))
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
	if err := v1.CheckLimits(Limits{Hugepages: map[string]uint64{"../2MB": 0}}); !errdefs.IsInvalidArgument(err) || !strings.Contains(err.Error(), "../2MB") {
		t.Errorf("a malformed page size: got %v", err)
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
