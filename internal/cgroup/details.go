package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/cgroups/v3/cgroup1"
	v1stats "github.com/containerd/cgroups/v3/cgroup1/stats"
	"github.com/containerd/cgroups/v3/cgroup2"
)

// Details holds the counters that only a metrics scrape wants. There are many
// and they are read seldom, so containerd's library reads them.
type Details struct {
	UserNanos, SystemNanos                    uint64
	Periods, ThrottledPeriods, ThrottledNanos uint64

	Cache, MappedFile, KernelMemory, PeakMemory uint64
	MemoryReservation                           uint64 // 0 if there is none
	LimitHits, OOMKills                         uint64

	Threads, ThreadLimit uint64 // the limit is 0 if there is none

	Disks     []DiskIO
	Hugepages []HugepageUsage
}

// DiskIO is a cgroup's traffic to one block device.
type DiskIO struct {
	Major, Minor          uint64
	Reads, Writes         uint64
	ReadBytes, WriteBytes uint64
}

// HugepageUsage is a cgroup's use of one page size, in bytes.
type HugepageUsage struct {
	Size          string
	Current, Peak uint64 // v2 keeps no peak, so there it equals Current
}

// Details reads a cgroup's details. Those of a controller that it lacks are 0.
func (h *Host) Details(path string) (Details, error) {
	read := h.legacyDetails
	if h.V2() {
		read = h.unifiedDetails
	}
	d, err := read(filepath.Join("/", path))
	if err != nil {
		return d, fmt.Errorf("read cgroup %s: %w", path, err)
	}
	return d, nil
}

func (h *Host) unifiedDetails(path string) (Details, error) {
	group, err := cgroup2.Load(path, cgroup2.WithMountpoint(h.root))
	if err != nil {
		return Details{}, err
	}
	m, err := group.StatFiltered(cgroup2.StatAll &^ cgroup2.StatRdma)
	if err != nil {
		return Details{}, err
	}
	d := Details{
		UserNanos:         m.GetCPU().GetUserUsec() * 1000,
		SystemNanos:       m.GetCPU().GetSystemUsec() * 1000,
		Periods:           m.GetCPU().GetNrPeriods(),
		ThrottledPeriods:  m.GetCPU().GetNrThrottled(),
		ThrottledNanos:    m.GetCPU().GetThrottledUsec() * 1000,
		Cache:             m.GetMemory().GetFile(),
		MappedFile:        m.GetMemory().GetFileMapped(),
		PeakMemory:        m.GetMemory().GetMaxUsage(),
		MemoryReservation: orZero(limit(h.memoryFile(path, "memory.low"))),
		LimitHits:         m.GetMemoryEvents().GetMax(),
		OOMKills:          m.GetMemoryEvents().GetOomKill(),
		Threads:           m.GetPids().GetCurrent(),
		ThreadLimit:       orZero(m.GetPids().GetLimit()),
		// Linux before 5.18 has no total, only its main parts.
		KernelMemory: max(valueOf(h.memoryFile(path, "memory.stat"), "kernel"), m.GetMemory().GetKernelStack()+m.GetMemory().GetSlab()),
	}
	for _, io := range m.GetIo().GetUsage() {
		d.Disks = append(d.Disks, DiskIO{io.GetMajor(), io.GetMinor(), io.GetRios(), io.GetWios(), io.GetRbytes(), io.GetWbytes()})
	}
	for _, pages := range m.GetHugetlb() {
		d.Hugepages = append(d.Hugepages, HugepageUsage{pages.GetPagesize(), pages.GetCurrent(), pages.GetCurrent()})
	}
	return d, nil
}

func (h *Host) legacyDetails(path string) (Details, error) {
	group, err := cgroup1.Load(cgroup1.StaticPath(path), cgroup1.WithHierarchy(h.legacyControllers))
	if err != nil {
		return Details{}, err
	}
	m, err := group.Stat(cgroup1.IgnoreNotExist)
	if err != nil {
		return Details{}, err
	}
	cpu, memory := m.GetCPU(), m.GetMemory()
	d := Details{
		UserNanos:         cpu.GetUsage().GetUser(),
		SystemNanos:       cpu.GetUsage().GetKernel(),
		Periods:           cpu.GetThrottling().GetPeriods(),
		ThrottledPeriods:  cpu.GetThrottling().GetThrottledPeriods(),
		ThrottledNanos:    cpu.GetThrottling().GetThrottledTime(),
		Cache:             memory.GetTotalCache(),
		MappedFile:        memory.GetTotalMappedFile(),
		KernelMemory:      number(h.memoryFile(path, "memory.kmem.usage_in_bytes")),
		PeakMemory:        memory.GetUsage().GetMax(),
		MemoryReservation: orZero(limit(h.memoryFile(path, "memory.soft_limit_in_bytes"))),
		LimitHits:         memory.GetUsage().GetFailcnt(),
		OOMKills:          m.GetMemoryOomControl().GetOomKill(),
		Threads:           m.GetPids().GetCurrent(),
		ThreadLimit:       m.GetPids().GetLimit(),
		Disks:             legacyDisks(m.GetBlkio()),
	}
	for _, pages := range m.GetHugetlb() {
		d.Hugepages = append(d.Hugepages, HugepageUsage{pages.GetPagesize(), pages.GetUsage(), pages.GetMax()})
	}
	return d, nil
}

func (h *Host) legacyControllers() ([]cgroup1.Subsystem, error) {
	controllers := []cgroup1.Subsystem{
		cgroup1.NewCpu(h.root), cgroup1.NewCpuacct(h.root), cgroup1.NewPids(h.root), cgroup1.NewBlkio(h.root),
		cgroup1.NewMemory(h.root, cgroup1.IgnoreModules("memsw", "kmem", "kmem.tcp")),
	}
	if !h.legacyHugetlb() {
		return controllers, nil
	}
	hugetlb, err := cgroup1.NewHugetlb(h.root)
	return append(controllers, hugetlb), err
}

// legacyDisks joins v1's rows, one for each device, counter and operation.
func legacyDisks(blkio *v1stats.BlkIOStat) []DiskIO {
	var disks []DiskIO
	find := func(row *v1stats.BlkIOEntry) *DiskIO {
		i := slices.IndexFunc(disks, func(d DiskIO) bool { return d.Major == row.GetMajor() && d.Minor == row.GetMinor() })
		if i < 0 {
			i, disks = len(disks), append(disks, DiskIO{Major: row.GetMajor(), Minor: row.GetMinor()})
		}
		return &disks[i]
	}
	for _, row := range blkio.GetIoServicedRecursive() {
		switch row.GetOp() {
		case "Read":
			find(row).Reads = row.GetValue()
		case "Write":
			find(row).Writes = row.GetValue()
		}
	}
	for _, row := range blkio.GetIoServiceBytesRecursive() {
		switch row.GetOp() {
		case "Read":
			find(row).ReadBytes = row.GetValue()
		case "Write":
			find(row).WriteBytes = row.GetValue()
		}
	}
	return disks
}

// memoryFile returns the content of a file that the library leaves out, if it is there.
func (h *Host) memoryFile(path, name string) []byte {
	data, _ := os.ReadFile(filepath.Join(h.dir("memory", path), name))
	return data
}

func orZero(limit uint64) uint64 {
	if limit == Unlimited {
		return 0
	}
	return limit
}
