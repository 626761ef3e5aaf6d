package cgroup

import (
	"bytes"
	"slices"

	"github.com/opencontainers/cgroups"
)

// nanosPerTick is the unit of cpuacct.stat, which is the same on every Linux.
const nanosPerTick = 10_000_000

// Details holds the counters that only a metrics scrape wants.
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

// Details is Usage, with the details too. Those of a controller that the cgroup lacks are 0.
func (r *Reader) Details() (u Usage, d Details, err error) {
	u, err = r.read(&d)
	return u, d, err
}

// memoryDetails takes those that are in memory.stat.
func memoryDetails(stat []byte, v2 bool) Details {
	if !v2 {
		return Details{Cache: valueOf(stat, "total_cache"), MappedFile: valueOf(stat, "total_mapped_file")}
	}
	return Details{
		Cache: valueOf(stat, "file"), MappedFile: valueOf(stat, "file_mapped"),
		// Linux before 5.18 has no total, only its main parts.
		KernelMemory: max(valueOf(stat, "kernel"), valueOf(stat, "kernel_stack")+valueOf(stat, "slab")),
	}
}

// readUnified is given cpu.stat, which has just been read.
func (d *Details) readUnified(p *pass, cpu []byte) {
	d.UserNanos, d.SystemNanos = valueOf(cpu, "user_usec")*1000, valueOf(cpu, "system_usec")*1000
	d.Periods, d.ThrottledPeriods, d.ThrottledNanos = valueOf(cpu, "nr_periods"), valueOf(cpu, "nr_throttled"), valueOf(cpu, "throttled_usec")*1000
	d.Threads, d.ThreadLimit = number(p.detail("pids.current")), OrZero(limit(p.detail("pids.max")))
	d.PeakMemory, d.MemoryReservation = number(p.detail("memory.peak")), OrZero(limit(p.detail("memory.low")))
	events := p.detail("memory.events")
	d.LimitHits, d.OOMKills = valueOf(events, "max"), valueOf(events, "oom_kill")
	for line, rest := cut(p.detail("io.stat"), '\n'); len(line) > 0; line, rest = cut(rest, '\n') { // "8:0 rbytes=10 wbytes=20 rios=1 wios=2"
		value := func(key string) uint64 {
			_, after, _ := bytes.Cut(line, []byte(key))
			return number(after)
		}
		disk := d.disk(line)
		disk.Reads, disk.Writes, disk.ReadBytes, disk.WriteBytes = value(" rios="), value(" wios="), value(" rbytes="), value(" wbytes=")
	}
	for _, size := range cgroups.HugePageSizes() {
		current := number(p.detail("hugetlb." + size + ".current"))
		d.Hugepages = append(d.Hugepages, HugepageUsage{size, current, current})
	}
}

func (d *Details) readLegacy(p *pass) {
	d.Threads, d.ThreadLimit = number(p.detail("pids.current")), OrZero(limit(p.detail("pids.max")))
	times := p.detail("cpuacct.stat")
	d.UserNanos, d.SystemNanos = valueOf(times, "user")*nanosPerTick, valueOf(times, "system")*nanosPerTick
	quota := p.detail("cpu.stat")
	d.Periods, d.ThrottledPeriods, d.ThrottledNanos = valueOf(quota, "nr_periods"), valueOf(quota, "nr_throttled"), valueOf(quota, "throttled_time")
	d.KernelMemory, d.PeakMemory = number(p.detail("memory.kmem.usage_in_bytes")), number(p.detail("memory.max_usage_in_bytes"))
	d.MemoryReservation = OrZero(limit(p.detail("memory.soft_limit_in_bytes")))
	d.LimitHits, d.OOMKills = number(p.detail("memory.failcnt")), valueOf(p.detail("memory.oom_control"), "oom_kill")
	// Before Linux 5.0, a disk may be counted by the CFQ scheduler.
	d.readLegacyDisks(p, "blkio.io_serviced_recursive", "blkio.io_service_bytes_recursive")
	if len(d.Disks) == 0 {
		d.readLegacyDisks(p, "blkio.throttle.io_serviced", "blkio.throttle.io_service_bytes")
	}
	for _, size := range cgroups.HugePageSizes() {
		if current := p.detail("hugetlb." + size + ".usage_in_bytes"); len(current) > 0 {
			pages := HugepageUsage{Size: size, Current: number(current)}
			pages.Peak = number(p.detail("hugetlb." + size + ".max_usage_in_bytes"))
			d.Hugepages = append(d.Hugepages, pages)
		}
	}
}

// readLegacyDisks joins lines such as "8:0 Read 10".
func (d *Details) readLegacyDisks(p *pass, countsFile, bytesFile string) {
	for _, name := range []string{countsFile, bytesFile} {
		for line, rest := cut(p.detail(name), '\n'); len(line) > 0; line, rest = cut(rest, '\n') {
			_, count := cut(line, ' ')
			switch operation, value := cut(count, ' '); {
			case string(operation) == "Read" && name == countsFile:
				d.disk(line).Reads = number(value)
			case string(operation) == "Write" && name == countsFile:
				d.disk(line).Writes = number(value)
			case string(operation) == "Read":
				d.disk(line).ReadBytes = number(value)
			case string(operation) == "Write":
				d.disk(line).WriteBytes = number(value)
			}
		}
	}
}

// disk returns the entry of the device that a line starts with.
func (d *Details) disk(line []byte) *DiskIO {
	_, afterColon := cut(line, ':')
	major, minor := number(line), number(afterColon)
	i := slices.IndexFunc(d.Disks, func(disk DiskIO) bool { return disk.Major == major && disk.Minor == minor })
	if i < 0 {
		i, d.Disks = len(d.Disks), append(d.Disks, DiskIO{Major: major, Minor: minor})
	}
	return &d.Disks[i]
}
