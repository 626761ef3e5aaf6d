package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	v2stats "github.com/containerd/cgroups/v3/cgroup2/stats"
	"github.com/containerd/errdefs"
)

// app is the container in both fixtures, which are copies of real kernels'
// files: v1 from a hybrid host with Linux 6.18, v2 from Linux 6.12. It is
// limited to 64 MiB of memory, 128 MiB of swap and 100 threads.
const app = "/pod/app"

// fixture opens a private copy of testdata/version.
func fixture(t testing.TB, version string) *Host {
	t.Helper()
	root := t.TempDir()
	check(t, os.CopyFS(root, os.DirFS(filepath.Join("testdata", version))))
	h, err := Open(root)
	check(t, err)
	return h
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t testing.TB, file, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(file), 0o755))
	check(t, os.WriteFile(file, []byte(content), 0o644))
}

func TestV1UsageEqualsTheLibrary(t *testing.T) {
	h := fixture(t, "v1")
	group, err := cgroup1.Load(cgroup1.StaticPath(app), cgroup1.WithHierarchy(func() ([]cgroup1.Subsystem, error) {
		return []cgroup1.Subsystem{cgroup1.NewCpuacct(h.root), cgroup1.NewMemory(h.root, cgroup1.IgnoreModules("memsw", "kmem", "kmem.tcp"))}, nil
	}))
	check(t, err)
	m, err := group.Stat()
	check(t, err)
	memory := m.GetMemory()
	want := Usage{
		CPUNanos: m.GetCPU().GetUsage().GetTotal(), Memory: memory.GetUsage().GetUsage(), InactiveFile: memory.GetTotalInactiveFile(),
		RSS: memory.GetTotalRSS(), Faults: memory.GetTotalPgFault(), MajorFaults: memory.GetTotalPgMajFault(),
		MemoryLimit: memory.GetUsage().GetLimit(), SwapLimit: 128 << 20,
	}
	got, err := h.Usage(app)
	if err != nil || got != want || h.V2() || got.WorkingSet() != 21213184-9515008 {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestV2UsageEqualsTheLibrary(t *testing.T) {
	h := fixture(t, "v2")
	for _, path := range []string{"/pod", app} {
		group, err := cgroup2.Load(path, cgroup2.WithMountpoint(h.root))
		check(t, err)
		m, err := group.Stat()
		check(t, err)
		memory := m.GetMemory()
		want := Usage{
			CPUNanos: m.GetCPU().GetUsageUsec() * 1000, Memory: memory.GetUsage(), InactiveFile: memory.GetInactiveFile(),
			RSS: memory.GetAnon(), Faults: memory.GetPgfault(), MajorFaults: memory.GetPgmajfault(),
			Swap: memory.GetSwapUsage(), MemoryLimit: memory.GetUsageLimit(), SwapLimit: memory.GetSwapLimit(),
		}
		r := h.Reader(path)
		defer r.Close()
		if got, err := r.Usage(); err != nil || got != want || !h.V2() || got.Swap != 6<<20 {
			t.Errorf("%s: got %+v, %v; want %+v", path, got, err, want)
		}
		stall := func(d *v2stats.PSIData) Stall {
			return Stall{d.GetTotal() * 1000, d.GetAvg10(), d.GetAvg60(), d.GetAvg300()}
		}
		pressure := func(s *v2stats.PSIStats) Pressure { return Pressure{stall(s.GetSome()), stall(s.GetFull())} }
		wantPressures := Pressures{pressure(m.GetCPU().GetPSI()), pressure(memory.GetPSI()), pressure(m.GetIo().GetPSI())}
		if got, ok := r.Pressures(); !ok || got != wantPressures || got.CPU.Some.Nanos == 0 {
			t.Errorf("%s: got %+v, want %+v", path, got, wantPressures)
		}
	}
}

func TestDetails(t *testing.T) {
	v1 := fixture(t, "v1")
	put(t, v1.dir("blkio", app)+"/blkio.throttle.io_serviced", "8:0 Read 1\n8:0 Write 2\n8:0 Total 3\nTotal 3\n")
	put(t, v1.dir("blkio", app)+"/blkio.throttle.io_service_bytes", "8:16 Read 7\n8:0 Read 10\n8:0 Write 20\nTotal 37\n")
	for h, want := range map[*Host]Details{
		v1: {
			SystemNanos: 120e6, Periods: 9, ThrottledPeriods: 5, ThrottledNanos: 332130003,
			Cache: 9547776, MappedFile: 86016, KernelMemory: 536576, PeakMemory: 64 << 20, LimitHits: 65, Threads: 3, ThreadLimit: 100,
			Disks: []DiskIO{{8, 0, 1, 2, 10, 20}, {Major: 8, Minor: 16, ReadBytes: 7}},
		},
		fixture(t, "v2"): {
			UserNanos: 634380e3, SystemNanos: 1402784e3, Periods: 33, ThrottledPeriods: 27, ThrottledNanos: 1483071e3,
			Cache: 14680064, KernelMemory: 376832, PeakMemory: 31490048, Threads: 1, ThreadLimit: 100,
			Disks: []DiskIO{{Major: 254, Writes: 12, WriteBytes: 8 << 20}},
		},
	} {
		r := h.Reader(app)
		defer r.Close()
		_, got, err := r.Details()
		got.Hugepages = nil // the sizes are this machine's
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("v2 %v:\n got %+v, %v\nwant %+v", h.V2(), got, err, want)
		}
	}
}

func TestKernelsWithoutSwapOrPressure(t *testing.T) {
	h := fixture(t, "v1")
	r := h.Reader(app)
	if p, ok := r.Pressures(); !ok || p.IO.Full != (Stall{120073e3, 0.74, 0.15, 0.03}) {
		t.Errorf("a hybrid host's pressure is %+v", p)
	}
	r.Close()
	check(t, os.RemoveAll(h.unified))
	check(t, os.Remove(h.dir("memory", app)+"/memory.memsw.limit_in_bytes"))
	defer r.Close()
	u, err := r.Usage()
	if _, ok := r.Pressures(); err != nil || ok || u.SwapLimit != Unlimited || u.Memory == 0 {
		t.Errorf("got %+v, %v, pressure %v", u, err, ok)
	}
}

func TestMissingCgroups(t *testing.T) {
	for _, h := range []*Host{fixture(t, "v1"), fixture(t, "v2")} {
		_, errUsage := h.Usage("/gone")
		_, errProcs := h.Procs("/gone")
		if !errors.Is(errUsage, fs.ErrNotExist) || !errors.Is(errProcs, fs.ErrNotExist) {
			t.Errorf("got %v and %v", errUsage, errProcs)
		}
		if dir := h.dir("memory", "../../../etc"); dir != h.dir("memory", "/etc") {
			t.Errorf("a path led to %s", dir)
		}
	}
	if _, err := Open(t.TempDir()); !errdefs.IsFailedPrecondition(err) {
		t.Errorf("an empty folder: got %v", err)
	}
}

func TestProcsIncludeChildrenAndNeverZero(t *testing.T) {
	h := fixture(t, "v2")
	put(t, h.dir("", app)+"/child/cgroup.procs", "0\n7\n")
	if pids, err := h.Procs("/pod"); err != nil || !slices.Equal(pids, []int{594, 7}) {
		t.Errorf("got %v, %v", pids, err)
	}
	for _, h := range []*Host{h, fixture(t, "v1")} {
		r := h.Reader(app)
		defer r.Close()
		for _, file := range []string{"/cgroup.procs", "/later/cgroup.procs"} {
			put(t, h.dir("memory", app)+file, "0\n8\n9\n")
			pids, err := h.Procs(app)
			check(t, err)
			if got, err := r.Procs(); err != nil || !slices.Equal(got, pids) || len(got) < 2 {
				t.Errorf("after %s: got %v, %v; want %v", file, got, err, pids)
			}
		}
	}
}

func TestReadersKeepToTheBudget(t *testing.T) {
	h := fixture(t, "v2")
	h.spareFDs.Store(20)
	open := func() int {
		fds, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		return len(fds)
	}
	before := open()
	readers := make([]*Reader, 50)
	for i := range readers {
		readers[i] = h.Reader(app)
		for _, memory := range []uint64{1, 2} {
			put(t, h.dir("", app)+"/memory.current", strconv.FormatUint(memory, 10))
			if u, err := readers[i].Usage(); err != nil || u.Memory != memory {
				t.Fatalf("reader %d: got %d, %v; want %d", i, u.Memory, err, memory)
			}
		}
	}
	if held := open() - before; held != 20 {
		t.Errorf("%d descriptors are held, want 20", held)
	}
	for _, r := range readers {
		r.Close()
	}
	if held := open() - before; held != 0 || h.spareFDs.Load() != 20 {
		t.Errorf("%d descriptors are held after Close, and %d spare", held, h.spareFDs.Load())
	}
}

func TestPollingAllocatesNothing(t *testing.T) {
	var want float64
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		want = 2 // The race detector has pread move each of the two buffers to the heap.
	}
	for _, version := range []string{"v1", "v2"} {
		r := fixture(t, version).Reader(app)
		defer r.Close()
		if n := testing.AllocsPerRun(10, func() {
			_, _ = r.Usage()
			r.Pressures()
		}); n > want {
			t.Errorf("%s: %v allocations for each reading", version, n)
		}
	}
}

func ownCgroup(t testing.TB) (*Host, string) {
	h, err := Detect()
	check(t, err)
	path, err := h.PathOf(os.Getpid())
	check(t, err)
	return h, path
}

func TestPathOfNamesTheCgroupThatListsUs(t *testing.T) {
	h, path := ownCgroup(t)
	if pids, err := h.Procs(path); err != nil || !slices.Contains(pids, os.Getpid()) {
		t.Errorf("%s holds %v, %v; want %d", path, pids, err, os.Getpid())
	}
}

func FuzzParsers(f *testing.F) {
	for _, file := range []string{"v1/memory/pod/app/memory.stat", "v2/pod/app/memory.stat", "v2/pod/app/cpu.pressure", "v2/pod/memory.max"} {
		data, err := os.ReadFile("testdata/" + file)
		check(f, err)
		f.Add(data)
	}
	f.Add([]byte("18446744073709551616"))
	f.Add([]byte("4711"))
	f.Fuzz(func(t *testing.T, data []byte) {
		u := Usage{Memory: limit(data)}
		u.parseMemoryStat(data, false)
		u.parseMemoryStat(data, true)
		if u.WorkingSet() > u.Memory {
			t.Errorf("working set %d is above usage %d", u.WorkingSet(), u.Memory)
		}
		parsePressure(data)
		if want, err := strconv.ParseUint(string(data), 10, 64); err == nil || errors.Is(err, strconv.ErrRange) {
			if got := number(data); got != want {
				t.Errorf("number(%q) = %d, want %d", data, got, want)
			}
		}
		for _, key := range []string{"memory.high", "cpu.max", "cpuset.cpus", "io.weight"} {
			_, _ = plainValue(key, string(data))
		}
	})
}

// Whatever figures the kernel prints in a pressure file are the ones that are read.
func FuzzPressure(f *testing.F) {
	f.Add(uint16(5), uint16(1234), uint16(10000), uint64(987654321), true)
	f.Add(uint16(0), uint16(90), uint16(100), uint64(0), false)
	f.Fuzz(func(t *testing.T, a, b, c uint16, micros uint64, hasFull bool) {
		micros %= math.MaxUint64 / 1000
		x, y, z := float64(a)/100, float64(b)/100, float64(c)/100
		const line = "%s avg10=%.2f avg60=%.2f avg300=%.2f total=%d\n"
		var want Pressure
		want.Some.Avg10, want.Some.Avg60, want.Some.Avg300, want.Some.Nanos = x, y, z, micros*1000
		file := fmt.Appendf(nil, line, "some", x, y, z, micros)
		// Older kernels print no such line for the CPU.
		if hasFull {
			want.Full.Avg10, want.Full.Avg60, want.Full.Avg300, want.Full.Nanos = z, x, y, micros/2*1000
			file = fmt.Appendf(file, line, "full", z, x, y, micros/2)
		}
		if got := parsePressure(file); got != want {
			t.Errorf("%q gave %+v, want %+v", file, got, want)
		}
	})
}

// BenchmarkUsage shows why the polled counters have a reader of their own.
func BenchmarkUsage(b *testing.B) {
	h := fixture(b, "v2")
	b.Run("held", func(b *testing.B) {
		b.ReportAllocs()
		r := h.Reader(app)
		defer r.Close()
		for b.Loop() {
			_, err := r.Usage()
			check(b, err)
		}
	})
	b.Run("opened", func(b *testing.B) {
		for b.Loop() {
			_, err := h.Usage(app)
			check(b, err)
		}
	})
	b.Run("library", func(b *testing.B) {
		group, err := cgroup2.Load(app, cgroup2.WithMountpoint(h.root))
		check(b, err)
		for b.Loop() {
			_, err := group.StatFiltered(cgroup2.StatCPU | cgroup2.StatMemory)
			check(b, err)
		}
	})
}
