package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// read is a call that changes nothing. Each checks that its answer is whole, so that no runtime is quick by
// leaving work undone.
type read struct {
	measure string
	call    func(i int) error
}

func (b *bench) lists() []read {
	lists := []read{
		{listContainerStats, func(int) error {
			resp, err := b.Runtime.ListContainerStats(b.ctx, &runtimeapi.ListContainerStatsRequest{})
			live := 0
			for _, s := range resp.GetStats() {
				if s.GetCpu().GetUsageCoreNanoSeconds().GetValue() > 0 {
					live++
				}
			}
			return b.onePerPod("containers with CPU usage", live, err)
		}},
		{relist, func(int) error { return b.listsAll() }},
	}
	if b.run.runtime == criDockerd { // it has no pod stats
		return lists
	}
	return append(lists, read{listPodStats, func(int) error {
		resp, err := b.Runtime.ListPodSandboxStats(b.ctx, &runtimeapi.ListPodSandboxStatsRequest{})
		return b.onePerPod("pods with stats", len(resp.GetStats()), err)
	}})
}

func (b *bench) lookups() []read {
	pick := func(i int) *pod { return b.standing[i%len(b.standing)] }
	return []read{
		{containerStatus, func(i int) error {
			_, err := b.Runtime.ContainerStatus(b.ctx, &runtimeapi.ContainerStatusRequest{ContainerId: pick(i).container})
			return err
		}},
		{podStatus, func(i int) error {
			_, err := b.Runtime.PodSandboxStatus(b.ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: pick(i).id})
			return err
		}},
		{listImages, func(int) error {
			_, err := b.Images.ListImages(b.ctx, &runtimeapi.ListImagesRequest{})
			return err
		}},
	}
}

func (b *bench) onePerPod(what string, n int, err error) error {
	if err == nil && n != len(b.standing) {
		err = fmt.Errorf("got %d %s, want %d", n, what, len(b.standing))
	}
	return err
}

func (b *bench) reads() {
	for _, r := range append(b.lists(), b.lookups()...) {
		b.sample(r.measure, r.call)
		if r.measure == listContainerStats && b.run.runtime == dockshim {
			b.statsFloors()
		}
	}
}

func (b *bench) listMetrics(int) error {
	resp, err := b.Runtime.ListPodSandboxMetrics(b.ctx, &runtimeapi.ListPodSandboxMetricsRequest{})
	return b.onePerPod("pods with metrics", len(resp.GetPodMetrics()), err)
}

func (b *bench) metrics() {
	b.sample(listPodMetrics, b.listMetrics)
	resp, err := b.Runtime.ListPodSandboxMetrics(b.ctx, &runtimeapi.ListPodSandboxMetricsRequest{})
	testnode.Must(b, err)
	b.saveValue(metricsSize, float64(proto.Size(resp))/(1<<20), "MiB")
}

// statsFloors times the two parts of ListContainerStats that no runtime can avoid: the kernel's rendering of
// the files that dockshim now holds open, and the client's decoding of the reply.
func (b *bench) statsFloors() {
	var files []int
	for _, target := range b.openFiles() {
		if strings.HasPrefix(target, "/sys/fs/cgroup/") && strings.Contains(target, podRoot) {
			fd, err := unix.Open(target, unix.O_RDONLY|unix.O_CLOEXEC, 0)
			testnode.Must(b, err)
			defer unix.Close(fd)
			files = append(files, fd)
		}
	}
	if len(files) < len(b.standing) {
		b.Fatalf("dockshim holds %d cgroup files for %d containers", len(files), len(b.standing))
	}
	buf := make([]byte, 8<<10)
	b.sample(kernelFloor, func(int) error {
		for _, fd := range files {
			if _, err := unix.Pread(fd, buf, 0); err != nil {
				return err
			}
		}
		return nil
	})
	resp, err := b.Runtime.ListContainerStats(b.ctx, &runtimeapi.ListContainerStatsRequest{})
	testnode.Must(b, err)
	wire, err := proto.Marshal(resp)
	testnode.Must(b, err)
	b.sample(decodeFloor, func(int) error { return proto.Unmarshal(wire, &runtimeapi.ListContainerStatsResponse{}) })
}

// rest measures the CPU that a kubelet at rest costs. dockshim is polled for long enough to include one of its own
// relists of Docker, and is frozen before and after, for the cost of Docker with no caller.
func (b *bench) rest() {
	const frozen = 20 * time.Second
	if b.run.runtime == paused { // It differs from dockshim only in how pods start.
		return
	}
	seconds, alone := 20, time.Duration(0)
	freeze := func() {
		b.daemon.Signal(b, syscall.SIGSTOP)
		before := b.runtimeCPU()
		time.Sleep(frozen)
		alone += b.runtimeCPU() - before
		b.daemon.Signal(b, syscall.SIGCONT)
		testnode.Eventually(b, b.listsAll) // its heartbeat may have timed out
	}
	if b.run.runtime == dockshim {
		seconds = 20 + len(b.standing)*6/5 // it relists after 10 s, and 1.2 s for each pod with two containers
		freeze()
	}
	began, all, own := time.Now(), b.runtimeCPU(), b.processCPU(b.daemon.PID())
	for second := range seconds {
		testnode.Must(b, b.poll(second))
		time.Sleep(time.Until(began.Add(time.Duration(second+1) * time.Second)))
	}
	all, own = b.runtimeCPU()-all, b.processCPU(b.daemon.PID())-own
	polled := time.Since(began)
	b.saveValue(restCPU, 100*all.Seconds()/polled.Seconds(), "%")
	b.saveValue(restDaemonCPU, 100*own.Seconds()/polled.Seconds(), "%")
	if b.run.runtime == dockshim {
		freeze()
		b.saveValue(idleCPU, 100*alone.Seconds()/(2*frozen).Seconds(), "%")
	}
	b.footprint("")
}

func (b *bench) footprint(prefix string) {
	status := fmt.Sprintf("/proc/%d/status", b.daemon.PID())
	b.saveValue(prefix+rss, float64(b.numberAfter(status, "VmRSS:"))/1024, "MiB")
	b.saveValue(prefix+anonymousRSS, float64(b.numberAfter(status, "RssAnon:"))/1024, "MiB")
	b.saveValue(prefix+descriptors, float64(len(b.openFiles())), "")
}

// requests counts what reaches Docker, through a proxy, during 20 of each read. Pings are dockshim's heartbeat,
// which no read causes.
func (b *bench) requests() {
	const socket = "/run/counted-docker.sock"
	listener, err := net.Listen("unix", socket)
	testnode.Must(b, err)
	var count atomic.Int64
	proxy := &httputil.ReverseProxy{
		Transport: testnode.DockerTransport(), FlushInterval: -1,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", "docker"
			if !strings.HasSuffix(r.In.URL.Path, "/_ping") {
				count.Add(1)
			}
		},
	}
	go func() { _ = http.Serve(listener, proxy) }() // until the listener closes
	defer listener.Close()
	b.startDockshim("--docker-endpoint=unix://" + socket)
	if count.Load() == 0 {
		b.Fatalf("dockshim started without passing the proxy")
	}
	for count.Swap(0) > 0 { // After a start it confirms what it had cached.
		time.Sleep(time.Second)
	}
	for i := range 20 {
		for _, r := range append(b.lists(), b.lookups()...) {
			testnode.Must(b, r.call(i))
		}
		testnode.Must(b, b.poll(0))
	}
	testnode.Must(b, b.listMetrics(0))
	b.saveValue(dockerRequests, float64(count.Load()), "")
	b.startDockshim()
}

// profile saves dockshim's profiles while the lists are called without pause.
func (b *bench) profile() {
	if *profiled == 0 || b.run.runtime != dockshim && b.run.runtime != fake {
		return
	}
	for _, name := range []string{"heap", "profile", "allocs"} {
		done := make(chan error, 1)
		go func() { done <- b.download(name) }()
		for len(done) == 0 {
			for _, r := range b.lists() {
				testnode.Must(b, r.call(0))
			}
		}
		testnode.Must(b, <-done)
	}
}

func (b *bench) download(profile string) error {
	url := "http://" + pprofAddress + "/debug/pprof/" + profile
	if profile == "profile" {
		url += "?seconds=" + strconv.Itoa(int(profiled.Seconds()))
	}
	resp, err := http.Get(url)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(*outDir, b.run.String()+"."+profile+".pprof"), data, 0o644)
}

func (b *bench) openFiles() (targets []string) {
	links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", b.daemon.PID()))
	testnode.Must(b, err)
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

// nodeCPU is the CPU time of the whole node, less that of this program.
func (b *bench) nodeCPU() time.Duration { return b.cgroupCPU("/") - b.processCPU(os.Getpid()) }

// runtimeCPU leaves out the pods too.
func (b *bench) runtimeCPU() time.Duration { return b.nodeCPU() - b.cgroupCPU(podRoot) }

func (b *bench) cgroupCPU(path string) time.Duration {
	if cgroupV2() {
		return time.Duration(b.numberAfter("/sys/fs/cgroup"+path+"/cpu.stat", "usage_usec")) * time.Microsecond
	}
	return time.Duration(b.numberAfter("/sys/fs/cgroup/cpuacct"+path+"/cpuacct.usage", ""))
}

func cgroupV2() bool {
	_, err := os.Stat("/sys/fs/cgroup/cgroup.controllers")
	return err == nil
}

// processCPU reads the clock that clock_getcpuclockid(3) would name.
func (b *bench) processCPU(pid int) time.Duration {
	var now unix.Timespec
	testnode.Must(b, unix.ClockGettime(int32(^pid<<3|2), &now))
	return time.Duration(now.Nano())
}

func (b *bench) numberAfter(file, key string) (n int64) {
	_, rest, _ := strings.Cut(testnode.ReadFile(b, file), key)
	_, err := fmt.Sscan(rest, &n)
	testnode.Must(b, err)
	return n
}
