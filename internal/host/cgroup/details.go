package cgroup

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"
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
func (r *Reader) Details() (Usage, Details, error) {
	if r.detailFDs == nil {
		r.detailFDs = map[string]int{}
	}
	d := detailer{Reader: r}
	u, err := r.usageWith(&d)
	return u, d.found, err
}

// A detailer is one reading of the details.
type detailer struct {
	*Reader
	found Details
	buf   [512]byte
	err   error
}

// parse takes the details that are in one of the Usage's files.
func (d *detailer) parse(file int, data []byte) {
	f := &d.found
	switch v2 := d.host.V2(); {
	case file == cpuFile && v2:
		f.UserNanos, f.SystemNanos = valueOf(data, "user_usec")*1000, valueOf(data, "system_usec")*1000
		f.Periods, f.ThrottledPeriods = valueOf(data, "nr_periods"), valueOf(data, "nr_throttled")
		f.ThrottledNanos = valueOf(data, "throttled_usec") * 1000
	case file == memoryStatFile && v2:
		f.Cache, f.MappedFile = valueOf(data, "file"), valueOf(data, "file_mapped")
		// Linux before 5.18 has no total, only its main parts.
		f.KernelMemory = max(valueOf(data, "kernel"), valueOf(data, "kernel_stack")+valueOf(data, "slab"))
	case file == memoryStatFile:
		f.Cache, f.MappedFile = valueOf(data, "total_cache"), valueOf(data, "total_mapped_file")
	}
}

// readRest reads the files that hold no part of the Usage.
func (d *detailer) readRest() error {
	d.found.Disks, d.found.Hugepages, d.err = nil, nil, nil // this may be a second try
	d.found.Threads, d.found.ThreadLimit = number(d.file("pids.current")), orZero(limit(d.file("pids.max")))
	if d.host.V2() {
		d.readUnified()
	} else {
		d.readLegacy()
	}
	return d.err
}

func (d *detailer) readUnified() {
	f := &d.found
	f.PeakMemory, f.MemoryReservation = number(d.file("memory.peak")), orZero(limit(d.file("memory.low")))
	events := d.file("memory.events")
	f.LimitHits, f.OOMKills = valueOf(events, "max"), valueOf(events, "oom_kill")
	for line := range bytes.Lines(d.file("io.stat")) { // "8:0 rbytes=10 wbytes=20 rios=1 wios=2"
		value := func(key string) uint64 {
			_, after, _ := bytes.Cut(line, []byte(key))
			return number(after)
		}
		disk := d.disk(line)
		disk.Reads, disk.Writes, disk.ReadBytes, disk.WriteBytes = value(" rios="), value(" wios="), value(" rbytes="), value(" wbytes=")
	}
	for _, size := range cgroups.HugePageSizes() {
		current := number(d.file("hugetlb." + size + ".current"))
		f.Hugepages = append(f.Hugepages, HugepageUsage{size, current, current})
	}
}

func (d *detailer) readLegacy() {
	f := &d.found
	times := d.file("cpuacct.stat")
	f.UserNanos, f.SystemNanos = valueOf(times, "user")*nanosPerTick, valueOf(times, "system")*nanosPerTick
	quota := d.file("cpu.stat")
	f.Periods, f.ThrottledPeriods, f.ThrottledNanos = valueOf(quota, "nr_periods"), valueOf(quota, "nr_throttled"), valueOf(quota, "throttled_time")
	f.KernelMemory, f.PeakMemory = number(d.file("memory.kmem.usage_in_bytes")), number(d.file("memory.max_usage_in_bytes"))
	f.MemoryReservation = orZero(limit(d.file("memory.soft_limit_in_bytes")))
	f.LimitHits, f.OOMKills = number(d.file("memory.failcnt")), valueOf(d.file("memory.oom_control"), "oom_kill")
	// Before Linux 5.0, a disk may be counted by the CFQ scheduler.
	if !d.readLegacyDisks("blkio.io_serviced_recursive", "blkio.io_service_bytes_recursive") {
		d.readLegacyDisks("blkio.throttle.io_serviced", "blkio.throttle.io_service_bytes")
	}
	for _, size := range cgroups.HugePageSizes() {
		if current := d.file("hugetlb." + size + ".usage_in_bytes"); len(current) > 0 {
			pages := HugepageUsage{Size: size, Current: number(current)}
			pages.Peak = number(d.file("hugetlb." + size + ".max_usage_in_bytes"))
			f.Hugepages = append(f.Hugepages, pages)
		}
	}
}

// readLegacyDisks joins lines such as "8:0 Read 10", and reports whether there were any.
func (d *detailer) readLegacyDisks(countsFile, bytesFile string) bool {
	for _, name := range []string{countsFile, bytesFile} {
		for line := range bytes.Lines(d.file(name)) {
			_, rest := cut(line, ' ')
			switch operation, value := cut(rest, ' '); {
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
	return len(d.found.Disks) > 0
}

// disk returns the entry of the device that a line starts with.
func (d *detailer) disk(line []byte) *DiskIO {
	_, afterColon := cut(line, ':')
	major, minor := number(line), number(afterColon)
	i := slices.IndexFunc(d.found.Disks, func(disk DiskIO) bool { return disk.Major == major && disk.Minor == minor })
	if i < 0 {
		i, d.found.Disks = len(d.found.Disks), append(d.found.Disks, DiskIO{Major: major, Minor: minor})
	}
	return &d.found.Disks[i]
}

// file returns a file's content, which lasts until the next call. A missing one is empty.
func (d *detailer) file(name string) []byte {
	fd, known := d.detailFDs[name]
	if !known {
		controller, _, _ := strings.Cut(name, ".")
		var err error
		switch fd, err = openAt(unix.AT_FDCWD, d.host.dir(controller, d.path)+"/"+name); {
		case errors.Is(err, fs.ErrNotExist):
			if !d.host.V2() { // on v2, its controller may be enabled later
				d.detailFDs[name] = -1
			}
		case err != nil:
			d.err = err
		case take(&d.host.spareDetailFDs):
			d.detailFDs[name] = fd
		default:
			defer func() { _ = unix.Close(fd) }()
		}
	}
	if fd < 0 {
		return nil
	}
	// The kernel renders these files whole, so a short read has reached the end.
	if n, err := unix.Pread(fd, d.buf[:], 0); err == nil && n < len(d.buf) {
		return d.buf[:n]
	}
	data, err := readAll(fd, name, nil)
	if err != nil {
		d.err = err
	}
	return data
}

func orZero(limit uint64) uint64 {
	if limit == Unlimited {
		return 0
	}
	return limit
}
