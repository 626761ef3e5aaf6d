package stats

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/host/cgroup"
)

// fakeStore plays the runtime, and counts the sizes that it is asked for.
type fakeStore struct {
	dir   string
	delay time.Duration

	mu    sync.Mutex
	err   error
	asked map[string]int
	saved map[string]SavedLayer
}

func (s *fakeStore) Dir() string { return s.dir }

func (s *fakeStore) Size(ctx context.Context, id string) (uint64, error) {
	s.mu.Lock()
	s.asked[id]++
	err := s.err
	s.mu.Unlock()
	select {
	case <-ctx.Done():
	case <-time.After(s.delay):
	}
	return 4711, err
}

func (s *fakeStore) timesAsked(id string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.asked[id]
}

func (s *fakeStore) Load(id string) SavedLayer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.saved[id]
}

func (s *fakeStore) Save(id string, layer SavedLayer) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.saved[id] = layer
	if layer == (SavedLayer{}) {
		delete(s.saved, id)
	}
	return nil
}

// rig is a Collector over a cgroup v2 hierarchy of plain files.
type rig struct {
	*Collector
	t     testing.TB
	root  string
	store *fakeStore
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, root: t.TempDir(), store: &fakeStore{dir: t.TempDir(), asked: map[string]int{}, saved: map[string]SavedLayer{}}}
	put(t, r.root+"/cgroup.controllers", "cpu memory")
	host, err := cgroup.Open(r.root)
	must(t, err)
	r.Collector = NewCollector(host, r.store)
	return r
}

// setCgroup gives a cgroup two processes, a limit of 1000 bytes, and 10 of inactive cache.
func (r *rig) setCgroup(path string, cpu time.Duration, memory int) {
	const pressure = "some avg10=1.50 avg60=0.00 avg300=0.00 total=2500000\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=7\n"
	for file, content := range map[string]string{
		"cpu.stat":       fmt.Sprintf("usage_usec %d\n", cpu.Microseconds()),
		"memory.current": fmt.Sprintln(memory),
		"memory.max":     "1000\n",
		"memory.stat":    "anon 20\ninactive_file 10\npgfault 5\npgmajfault 1\n",
		"cgroup.procs":   fmt.Sprintf("%d\n%[1]d\n", os.Getpid()),
		"cpu.pressure":   pressure, "memory.pressure": pressure, "io.pressure": pressure,
	} {
		put(r.t, filepath.Join(r.root, path, file), content)
	}
}

// testContainer and testPod are both what a Collector is told and what it is asked about.
type testContainer struct {
	Run
	pod, id string
}

type testPod struct {
	Run
	id, name string
}

func running(pod, id string) testContainer {
	return testContainer{Run{Running: true, StartedAt: time.Now(), Cgroup: "/" + pod + "/" + id}, pod, id}
}

func exited(c testContainer) testContainer {
	c.Running, c.FinishedAt = false, c.StartedAt.Add(time.Millisecond)
	return c
}

func ready(id, parent string) testPod {
	return testPod{Run{Running: true, StartedAt: time.Now(), Cgroup: parent}, id, "web"}
}

func (r *rig) setContainer(c testContainer) { r.SetContainer(c.id, c.Run) }
func (r *rig) setPod(p testPod)             { r.SetPod(p.id, p.Run) }

func attributes(id string) *runtimeapi.ContainerAttributes {
	return &runtimeapi.ContainerAttributes{Id: id, Metadata: &runtimeapi.ContainerMetadata{Name: id}}
}

func (p testPod) with(containers ...string) Pod {
	described := Pod{
		Attributes: &runtimeapi.PodSandboxAttributes{Id: p.id, Metadata: &runtimeapi.PodSandboxMetadata{Name: p.name, Namespace: "default"}},
		Name:       "k8s_POD_" + p.id, Image: "pause", Cgroup: "/sandbox/" + p.id,
	}
	for _, id := range containers {
		described.Containers = append(described.Containers, Container{Attributes: attributes(id), Name: "k8s_" + id, Image: "busybox"})
	}
	return described
}

func (r *rig) containerStats(ids ...string) []*runtimeapi.ContainerStats {
	containers := make([]*runtimeapi.ContainerAttributes, len(ids))
	for i, id := range ids {
		containers[i] = attributes(id)
	}
	return r.ContainerStats(containers...)
}

func (r *rig) start(t *testing.T) {
	go func() { _ = r.Run(t.Context()) }()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t testing.TB, file, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(file), 0o755))
	must(t, os.WriteFile(file, []byte(content), 0o644))
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func openDescriptors(t testing.TB) int {
	fds, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(fds)
}

func TestEveryStateHasStats(t *testing.T) {
	r := newRig(t)
	r.setCgroup("/p/up", time.Second, 110)
	r.setCgroup("/p/down", time.Second, 110)
	r.setCgroup("/p/broken", time.Second, 110)
	must(t, os.Remove(r.root+"/p/broken/memory.stat"))
	must(t, os.Mkdir(r.root+"/p/broken/memory.stat", 0o755))
	created := exited(running("p", "created"))
	created.StartedAt = time.Time{}
	for _, c := range []testContainer{running("p", "up"), running("p", "broken"), exited(running("p", "down")), running("p", "vanished"), created} {
		r.setContainer(c)
	}
	all := r.containerStats("up", "broken", "down", "vanished", "created", "removed meanwhile")
	if len(all) != 6 {
		t.Fatalf("got %v", all)
	}
	want(t, "CPU", all[0].GetCpu().GetUsageCoreNanoSeconds().GetValue(), 1e9)
	want(t, "working set", all[0].GetMemory().GetWorkingSetBytes().GetValue(), 100)
	want(t, "available", all[0].GetMemory().GetAvailableBytes().GetValue(), 900)
	want(t, "RSS", all[0].GetMemory().GetRssBytes().GetValue(), 20)
	want(t, "IO pressure", all[0].GetIo().GetPsi().GetSome().GetAvg10(), 1.5)
	want(t, "an unreadable container's memory", all[1].GetMemory(), nil)
	for _, s := range all[2:] {
		zero, at := &runtimeapi.UInt64Value{}, s.GetCpu().GetTimestamp()
		zeros := &runtimeapi.ContainerStats{
			Attributes: s.GetAttributes(),
			Cpu:        &runtimeapi.CpuUsage{Timestamp: at, UsageCoreNanoSeconds: zero, UsageNanoCores: zero},
			Memory: &runtimeapi.MemoryUsage{Timestamp: at, WorkingSetBytes: zero, AvailableBytes: zero, UsageBytes: zero,
				RssBytes: zero, PageFaults: zero, MajorPageFaults: zero},
			Swap: &runtimeapi.SwapUsage{Timestamp: at, SwapAvailableBytes: zero, SwapUsageBytes: zero},
			WritableLayer: &runtimeapi.FilesystemUsage{Timestamp: at, UsedBytes: zero, InodesUsed: zero,
				FsId: &runtimeapi.FilesystemIdentifier{Mountpoint: r.store.dir}},
		}
		if at == 0 || !proto.Equal(s, zeros) {
			t.Errorf("got %v, want explicit zeros", s)
		}
	}
}

func TestLongListsKeepTheirOrder(t *testing.T) {
	r := newRig(t)
	ids := make([]string, 3*entriesPerReader)
	for i := range ids {
		ids[i] = fmt.Sprint(i)
		r.setCgroup("/p/"+ids[i], time.Second, i)
		r.setContainer(running("p", ids[i]))
	}
	for i, s := range r.containerStats(ids...) {
		want(t, "memory of "+ids[i], s.GetMemory().GetUsageBytes().GetValue(), uint64(i))
	}
}

func TestCPURate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c := running("p", "c")
		r.setContainer(c)
		for i, step := range []struct {
			after, cpu time.Duration
			nanoCores  uint64
		}{
			{4 * time.Second, time.Second, 0.25e9}, // the first is since the start
			{10 * time.Second, 6 * time.Second, 0.5e9},
			{10 * time.Millisecond, 6005 * time.Millisecond, 0.5e9}, // a second caller shares the window
			{9990 * time.Millisecond, 26 * time.Second, 2e9},
			{time.Second, time.Second, 0}, // the counter went back
		} {
			time.Sleep(step.after)
			r.setCgroup("/p/c", step.cpu, 100)
			r.setContainer(c) // a change within a run, such as a resize, keeps the samples
			want(t, fmt.Sprint("rate ", i), r.containerStats("c")[0].GetCpu().GetUsageNanoCores().GetValue(), step.nanoCores)
		}
	})
}

func TestPodsAreCountedOnce(t *testing.T) {
	r := newRig(t)
	r.setCgroup("/p", 9*time.Second, 510)
	r.setCgroup("/p/a", time.Second, 110)
	r.setCgroup("/p/b", 2*time.Second, 210)
	for _, c := range []testContainer{running("p", "a"), running("p", "b"), exited(running("p", "job"))} {
		r.setContainer(c)
	}
	earlier := ready("earlier", "/p")
	earlier.Running = false
	r.setPod(earlier)
	for parent, totals := range map[string][2]uint64{"/p": {9e9, 500}, "": {3e9, 300}, "/missing": {3e9, 300}} {
		r.setPod(ready("p", parent))
		pods := r.PodStats(ready("p", parent).with("a", "b", "job"), earlier.with())
		linux := pods[0].GetLinux()
		want(t, "CPU and working set under "+parent,
			[2]uint64{linux.GetCpu().GetUsageCoreNanoSeconds().GetValue(), linux.GetMemory().GetWorkingSetBytes().GetValue()}, totals)
		want(t, "first rate", linux.GetCpu().GetUsageNanoCores().GetValue() > 0, true)
		want(t, "containers", len(linux.GetContainers()), 3)
		want(t, "processes", linux.GetProcess().GetProcessCount().GetValue(), 4)
		want(t, "memory of the earlier sandbox", pods[1].GetLinux().GetMemory().GetUsageBytes().GetValue(), 0)
		r.Remove("p")
	}
	want(t, "working set of a pod whose sandbox is gone", r.PodStats(ready("p", "").with("a", "b"))[0].GetLinux().GetMemory().GetWorkingSetBytes().GetValue(), 300)
}

func TestRemovalLeavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.setCgroup("/p", time.Second, 100)
		r.setCgroup("/p/c", time.Second, 100)
		before := openDescriptors(t)
		r.start(t)
		var readers sync.WaitGroup
		for range 200 {
			r.setPod(ready("p", "/p"))
			r.setContainer(running("p", "c"))
			r.PodStats(ready("p", "/p").with("c"))
			readers.Go(func() { r.PodStats(ready("p", "/p").with("c")) })
			r.setContainer(exited(running("p", "c")))
			r.Remove("c")
			r.Remove("p")
		}
		readers.Wait()
		pass(time.Minute)
		want(t, "entries", len(r.store.saved)+len(r.sources.Values())+len(r.layers.queue), 0)
		want(t, "descriptors", openDescriptors(t) <= before, true)
	})
}

func TestSamplesMatchTheirDescriptors(t *testing.T) {
	r := newRig(t)
	r.setCgroup("/p", 1500*time.Millisecond, 510)
	r.setCgroup("/p/c", 1250*time.Millisecond, 110)
	pod, twin, c := ready("p", "/p"), ready("twin", "/p"), running("p", "c")
	pod.name, twin.name = "a\"\\\n\xff", "a\"\\\n\xff"
	c.PID = os.Getpid()
	twin.StartedAt = time.Unix(1, 0)
	r.setPod(pod)
	r.setPod(twin)
	r.setContainer(c)
	r.setContainer(exited(running("p", "job")))

	described := []Pod{twin.with(), pod.with("c", "job")}
	keys := map[string][]string{}
	for _, d := range Descriptors() {
		keys[d.GetName()] = d.GetLabelKeys()
	}
	seen, values, samples := map[string]bool{}, map[string]float64{}, map[string]Sample{}
	must(t, r.Samples(t.Context(), described, func(s Sample) {
		want(t, "number of labels of "+s.Name, len(s.LabelValues), len(keys[s.Name]))
		key := s.Name + strings.Join(s.LabelValues, "|")
		want(t, "repeat of "+key, seen[key], false)
		seen[key], values[s.Name+" of "+s.LabelValues[0]] = true, s.Value
		samples[key] = s
	}))
	for name := range keys {
		_, ok := values[name+" of c"]
		want(t, "presence of "+name, ok, !strings.HasPrefix(name, "container_network_"))
		_, ok = values[name+" of job"]
		want(t, "presence after exit of "+name, ok, false)
	}
	want(t, "CPU", values["container_cpu_usage_seconds_total of c"], 1.25)
	want(t, "the pod's CPU", values["container_cpu_usage_seconds_total of "], 1.5)
	want(t, "pressure", values["container_pressure_io_waiting_seconds_total of c"], 2.5)
	want(t, "descriptors", values["container_file_descriptors of c"] >= 6, true)
	want(t, "open files limit", values["container_ulimits_soft of c"] >= 256, true)

	pods, err := r.PodMetrics(t.Context(), described)
	must(t, err)
	sent, err := proto.Marshal(pods[0])
	must(t, err)
	must(t, proto.Unmarshal(sent, pods[0]))
	container := pods[0].GetContainerMetrics()[0]
	want(t, "ids in CRI's form", pods[0].GetPodSandboxId()+" "+container.GetContainerId(), "p c")
	metrics := append(pods[0].GetMetrics(), container.GetMetrics()...)
	want(t, "metrics in CRI's form", len(metrics), len(seen))
	for _, m := range metrics {
		s := samples[m.GetName()+strings.Join(m.GetLabelValues(), "|")]
		wanted := &runtimeapi.Metric{Name: s.Name, MetricType: s.Type, LabelValues: s.LabelValues, Value: &runtimeapi.UInt64Value{Value: uint64(s.Value)}}
		// These are of the real clock, disk and process.
		if slices.Contains([]string{"last_seen", "fs_inodes_free", "file_descriptors"}, strings.TrimPrefix(s.Name, "container_")) {
			wanted.Value = m.GetValue()
		}
		want(t, fmt.Sprintf("equality of %v and %v", m, wanted), proto.Equal(m, wanted), true)
	}
}

const netDev = `Inter-|   Receive                                                |  Transmit
 face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo colls carrier compressed
    lo:     100       1    0    0    0     0          0         0      100       1    0    0    0     0       0          0
 tunl0:       0       0    0    0    0     0          0         0        0       0    0    0    0     0       0          0
  eth0:10000000000    2    3    4    0     0          0         0        5       6    7    8    0     0       0          0
`

func TestParseNetDev(t *testing.T) {
	all := parseNetDev([]byte(netDev))
	want(t, "interfaces", len(all), 2)
	want(t, "the first", all[0], netInterface{"eth0", traffic{1e10, 2, 3, 4}, traffic{5, 6, 7, 8}})
	all = parseNetDev([]byte(strings.Repeat("x: 0 0 0 0 0 0 0 0 0 0 0 0\n", 1000) + netDev))
	want(t, "interfaces of a pod that has 1,000", len(all), maxInterfaces)
	want(t, "its first", all[0].name, "eth0")
}

func FuzzParseNetDev(f *testing.F) {
	f.Add([]byte(netDev))
	f.Add([]byte("\xff: 0 0 0 0 0 0 0 0 0 0 0 0\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		usage := networkUsage(parseNetDev(data), 1)
		if _, err := proto.Marshal(usage); err != nil || usage != nil && usage.GetDefaultInterface() == nil {
			t.Errorf("got %v, %v", usage, err)
		}
	})
}

// BenchmarkLists has 110 pods, each with one running and one exited container.
func BenchmarkLists(b *testing.B) {
	r := newRig(b)
	var pods []Pod
	var containers []*runtimeapi.ContainerAttributes
	for i := range 110 {
		pod, up, down := fmt.Sprint("pod", i), fmt.Sprint("up", i), fmt.Sprint("down", i)
		r.setCgroup("/"+pod, time.Second, 100)
		r.setCgroup("/"+pod+"/"+up, time.Second, 100)
		put(b, filepath.Join(r.root, pod, up, "cgroup.procs"), fmt.Sprintln(os.Getppid())) // this process has thousands of descriptors
		r.setPod(ready(pod, "/"+pod))
		r.setContainer(running(pod, up))
		r.setContainer(exited(running(pod, down)))
		pods, containers = append(pods, ready(pod, "").with(up, down)), append(containers, attributes(up), attributes(down))
	}
	for name, list := range map[string]func(){
		"ContainerStats": func() { r.ContainerStats(containers...) },
		"PodStats":       func() { r.PodStats(pods...) },
		"PodMetrics": func() {
			all, _ := r.PodMetrics(b.Context(), pods)
			_, _ = proto.Marshal(&runtimeapi.ListPodSandboxMetricsResponse{PodMetrics: all})
		},
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				list()
			}
		})
	}
}

func TestTheManualNamesEverySeries(t *testing.T) {
	manual, err := os.ReadFile("../docs/monitoring.md")
	must(t, err)
	for _, d := range Descriptors() {
		name := strings.TrimPrefix(d.GetName(), "container_")
		want(t, "mention of "+name, strings.Contains(string(manual), "`"+name+"`"), true)
	}
}
