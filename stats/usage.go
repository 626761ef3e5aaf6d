package stats

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/host/cgroup"
)

// ContainerStats returns the stats of the containers, in order.
func (c *Collector) ContainerStats(containers ...*runtimeapi.ContainerAttributes) []*runtimeapi.ContainerStats {
	all := make([]*runtimeapi.ContainerStats, len(containers))
	c.list(len(all), func(l *listing, i int) {
		var r reading
		all[i] = l.container(containers[i], c.sources.Get(containers[i].GetId()), &r)
	})
	return all
}

// PodStats returns the stats of the pods, in order.
func (c *Collector) PodStats(pods ...Pod) []*runtimeapi.PodSandboxStats {
	all := make([]*runtimeapi.PodSandboxStats, len(pods))
	c.list(len(all), func(l *listing, i int) {
		all[i] = &runtimeapi.PodSandboxStats{Attributes: pods[i].Attributes, Linux: c.podStats(l, pods[i])}
	})
	return all
}

// Most of a list's time is the kernel's, in rendering the files, so a long list
// is shared among a few cores.
const (
	entriesPerReader = 50
	maxReaders       = 4
)

// list has each of n entries filled once. A panic in any reader is the caller's.
func (c *Collector) list(n int, fill func(l *listing, i int)) {
	var (
		taken    atomic.Int64
		helpers  sync.WaitGroup
		panicked atomic.Value
	)
	read := func() {
		l := c.newListing()
		for i := int(taken.Add(1)); i <= n; i = int(taken.Add(1)) {
			fill(l, i-1)
		}
	}
	for range min(n/entriesPerReader, runtime.GOMAXPROCS(0), maxReaders) - 1 {
		helpers.Go(func() {
			defer func() {
				if cause := recover(); cause != nil {
					panicked.Store(fmt.Sprintf("%v\n%s", cause, debug.Stack()))
				}
			}()
			read()
		})
	}
	read()
	helpers.Wait()
	if panicked.Load() != nil {
		panic(panicked.Load())
	}
}

// A listing holds what one reader shares among its entries of a reply.
type listing struct {
	host    *cgroup.Host
	now     int64
	disk    *runtimeapi.FilesystemIdentifier
	stopped *usage // the zeros of whatever does not run
	buf     []byte
	encoder encoder
}

func (c *Collector) newListing() *listing {
	l := &listing{host: c.host, now: time.Now().UnixNano()}
	l.stopped = newUsage(&reading{at: l.now})
	if dir := c.layers.store.Dir(); dir != "" {
		l.disk = &runtimeapi.FilesystemIdentifier{Mountpoint: dir}
	}
	return l
}

// container returns a container's stats, and leaves its counters in r.
func (l *listing) container(attributes *runtimeapi.ContainerAttributes, from source, r *reading) *runtimeapi.ContainerStats {
	stats := &runtimeapi.ContainerStats{Attributes: attributes, WritableLayer: l.layer(from.layer.usage())}
	u := l.stopped
	// The kubelet reads a container's pressure only on cgroup v2.
	wanted := usageOnly
	if l.host.V2() {
		wanted = withPressures
	}
	err := from.meter.read(r, wanted)
	if err == nil {
		u = newUsage(r)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return stats // it runs, so zeros would be a guess
	}
	stats.Cpu, stats.Memory, stats.Swap, stats.Io = &u.cpu, &u.memory, &u.swap, u.io
	return stats
}

func (l *listing) layer(size layerUsage) *runtimeapi.FilesystemUsage {
	m := new(struct {
		usage         runtimeapi.FilesystemUsage
		bytes, inodes runtimeapi.UInt64Value
	})
	m.bytes.Value, m.inodes.Value = size.bytes, size.inodes
	m.usage.Timestamp, m.usage.FsId, m.usage.UsedBytes = l.now, l.disk, &m.bytes
	if size.at != 0 {
		m.usage.Timestamp = size.at
	}
	if size.at == 0 || size.inodes > 0 { // a layer has at least its root, so 0 means not counted
		m.usage.InodesUsed = &m.inodes
	}
	return &m.usage
}

func (c *Collector) podStats(l *listing, p Pod) *runtimeapi.LinuxPodSandboxStats {
	linux := &runtimeapi.LinuxPodSandboxStats{Containers: make([]*runtimeapi.ContainerStats, len(p.Containers))}
	sum := reading{at: l.now, Usage: cgroup.Usage{MemoryLimit: cgroup.Unlimited}}
	var processes uint64
	for i, ctr := range p.Containers {
		var r reading
		from := c.sources.Get(ctr.Attributes.GetId())
		linux.Containers[i] = l.container(ctr.Attributes, from, &r)
		if r.path != "" {
			sum.add(&r)
			processes += uint64(len(from.meter.pids())) + r.gvisorProcesses
		}
	}
	// The pod's cgroup already holds its containers, living and dead.
	var total reading
	from := c.sources.Get(p.Attributes.GetId())
	err := from.meter.read(&total, withPressures)
	if err != nil {
		total = sum
	} else if !total.hasRate {
		total.nanoCores = sum.nanoCores
	}
	u := newUsage(&total)
	linux.Cpu, linux.Memory, linux.Io = &u.cpu, &u.memory, u.io
	linux.Process = &runtimeapi.ProcessUsage{Timestamp: total.at, ProcessCount: &runtimeapi.UInt64Value{Value: processes}}
	linux.Network = networkUsage(from.readInterfaces(p.Attributes.GetId(), &l.buf), total.at)
	return linux
}

func (r *reading) add(other *reading) {
	r.at = max(r.at, other.at)
	r.nanoCores += other.nanoCores
	r.CPUNanos += other.CPUNanos
	r.Memory += other.Memory
	r.InactiveFile += other.Memory - other.WorkingSet()
	r.RSS += other.RSS
	r.Faults += other.Faults
	r.MajorFaults += other.MajorFaults
}

// usage holds the messages of one reading in one allocation.
type usage struct {
	cpu    runtimeapi.CpuUsage
	memory runtimeapi.MemoryUsage
	swap   runtimeapi.SwapUsage
	io     *runtimeapi.IoUsage
	values [10]runtimeapi.UInt64Value
}

func newUsage(r *reading) *usage {
	u := new(usage)
	used := 0
	value := func(n uint64) *runtimeapi.UInt64Value {
		v := &u.values[used]
		v.Value = n
		used++
		return v
	}
	// With no limit nothing is counted as available, as in containerd.
	available := func(limit, inUse uint64) *runtimeapi.UInt64Value {
		if limit == cgroup.Unlimited {
			return value(0)
		}
		return value(limit - min(limit, inUse))
	}
	u.cpu.Timestamp, u.memory.Timestamp, u.swap.Timestamp = r.at, r.at, r.at
	u.cpu.UsageCoreNanoSeconds = value(r.CPUNanos)
	u.cpu.UsageNanoCores = value(r.nanoCores)
	u.memory.WorkingSetBytes = value(r.WorkingSet())
	u.memory.AvailableBytes = available(r.MemoryLimit, r.WorkingSet())
	u.memory.UsageBytes = value(r.Memory)
	u.memory.RssBytes = value(r.RSS)
	u.memory.PageFaults = value(r.Faults)
	u.memory.MajorPageFaults = value(r.MajorFaults)
	u.swap.SwapUsageBytes = value(r.Swap)
	u.swap.SwapAvailableBytes = available(r.SwapLimit, r.Swap)
	if r.hasPressures {
		u.cpu.Psi, u.memory.Psi = psi(r.pressures.CPU), psi(r.pressures.Memory)
		u.io = &runtimeapi.IoUsage{Timestamp: r.at, Psi: psi(r.pressures.IO)}
	}
	return u
}

func psi(p cgroup.Pressure) *runtimeapi.PsiStats {
	data := func(s cgroup.Stall) *runtimeapi.PsiData {
		return &runtimeapi.PsiData{Total: s.Nanos, Avg10: s.Avg10, Avg60: s.Avg60, Avg300: s.Avg300}
	}
	return &runtimeapi.PsiStats{Some: data(p.Some), Full: data(p.Full)}
}
