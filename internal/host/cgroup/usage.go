package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Usage holds the counters that the kubelet polls. Sizes are in bytes.
type Usage struct {
	CPUNanos            uint64
	Memory              uint64 // everything charged, page cache included
	InactiveFile        uint64
	RSS                 uint64
	Faults, MajorFaults uint64
	Swap                uint64
	// The limits are Unlimited when there is none. SwapLimit is for swap alone.
	MemoryLimit, SwapLimit uint64
}

// Unlimited is the value of a limit that is not set.
const Unlimited = math.MaxUint64

// WorkingSet is the memory that the kernel cannot cheaply take back.
func (u Usage) WorkingSet() uint64 { return u.Memory - min(u.Memory, u.InactiveFile) }

// Pressures says how long a cgroup's tasks waited for each resource.
type Pressures struct{ CPU, Memory, IO Pressure }

// Pressure is the time for which some tasks, and all tasks, were stalled.
type Pressure struct{ Some, Full Stall }

// Stall is one line of a pressure file. The averages are percentages.
type Stall struct {
	Nanos                uint64
	Avg10, Avg60, Avg300 float64
}

// Indexes of a Reader's files. Those from firstOptional on depend on how the
// kernel was built and booted.
const (
	cpuFile = iota
	memoryStatFile
	memoryUsageFile
	memoryLimitFile
	swapLimitFile
	swapUsageFile
	cpuPressureFile
	memoryPressureFile
	ioPressureFile
	folder // the memory cgroup's own
	fileCount

	firstOptional = swapLimitFile
)

var (
	v1Files = [fileCount]string{"cpuacct.usage", "memory.stat", "memory.usage_in_bytes", "memory.limit_in_bytes",
		"memory.memsw.limit_in_bytes", "", "cpu.pressure", "memory.pressure", "io.pressure", "."}
	v2Files = [fileCount]string{"cpu.stat", "memory.stat", "memory.current", "memory.max",
		"memory.swap.max", "memory.swap.current", "cpu.pressure", "memory.pressure", "io.pressure", "."}
)

// A Reader reads one cgroup again and again, without allocating. Opening a
// cgroup file costs more than reading it, so Readers keep theirs open while the
// Host's budget lasts; past it they open each for one read. A Reader is not
// safe for concurrent use.
type Reader struct {
	host   *Host
	path   string
	fds    [fileCount]int32 // one more than the descriptor; 0 if none is held
	absent [fileCount]bool

	detailFDs map[string]int // by the file's name; -1 if it is absent for good
}

// buffer holds any file that a Reader reads: the largest is about 2 KiB.
type buffer [8 << 10]byte

// Reader returns a Reader for a cgroup, which need not exist yet. Close it.
func (h *Host) Reader(path string) *Reader { return &Reader{host: h, path: path} }

// Usage reads a cgroup once.
func (h *Host) Usage(path string) (Usage, error) {
	r := h.Reader(path)
	defer r.Close()
	return r.Usage()
}

// Close releases the descriptors. The Reader remains usable.
func (r *Reader) Close() {
	for _, fd := range r.fds {
		if fd != 0 {
			_ = unix.Close(int(fd - 1))
			r.host.spareFDs.Add(1)
		}
	}
	for _, fd := range r.detailFDs {
		if fd >= 0 {
			_ = unix.Close(fd)
			r.host.spareDetailFDs.Add(1)
		}
	}
	clear(r.detailFDs)
	r.fds, r.absent = [fileCount]int32{}, [fileCount]bool{}
}

// Usage reads the counters. The error for a missing cgroup matches fs.ErrNotExist.
func (r *Reader) Usage() (Usage, error) { return r.usageWith(nil) }

// usageWith also fills details, unless that is nil.
func (r *Reader) usageWith(details *detailer) (Usage, error) {
	u, err := r.usage(details)
	if errors.Is(err, unix.ENODEV) { // the cgroup was removed, and may have been made again
		r.Close()
		u, err = r.usage(details)
	}
	if err != nil {
		r.Close()
		if errors.Is(err, unix.ENODEV) {
			err = fs.ErrNotExist
		}
		return Usage{}, fmt.Errorf("read cgroup %s: %w", r.path, err)
	}
	return u, nil
}

func (r *Reader) usage(details *detailer) (Usage, error) {
	var (
		buf buffer
		u   Usage
	)
	v2 := r.host.V2()
	for file := cpuFile; file <= swapUsageFile; file++ {
		data, err := r.read(file, &buf)
		if err != nil {
			return u, err
		}
		if details != nil {
			details.parse(file, data)
		}
		switch file {
		case cpuFile:
			u.CPUNanos = number(data)
			if v2 {
				u.CPUNanos = valueOf(data, "usage_usec") * 1000
			}
		case memoryStatFile:
			u.parseMemoryStat(data, v2)
		case memoryUsageFile:
			u.Memory = number(data)
		case memoryLimitFile:
			u.MemoryLimit = limit(data)
		case swapLimitFile:
			// v1 limits the sum of memory and swap.
			u.SwapLimit = limit(data)
			if !v2 && u.SwapLimit != Unlimited {
				u.SwapLimit -= min(u.SwapLimit, u.MemoryLimit)
			}
		case swapUsageFile:
			u.Swap += number(data)
		}
	}
	if details != nil {
		return u, details.readRest()
	}
	return u, nil
}

// Pressures reads the pressure files, and reports whether the kernel has them:
// they need the v2 hierarchy, which a hybrid host also has.
func (r *Reader) Pressures() (Pressures, bool) {
	var (
		buf buffer
		all [3]Pressure
	)
	for i := range all {
		data, err := r.read(cpuPressureFile+i, &buf)
		if err != nil || len(data) == 0 {
			return Pressures{}, false
		}
		all[i] = parsePressure(data)
	}
	return Pressures{CPU: all[0], Memory: all[1], IO: all[2]}, true
}

// Procs is like the Host's. Looking up a cgroup's path costs more than reading
// the list, so it works from the folder, held open.
func (r *Reader) Procs() ([]int, error) {
	if r.fds[folder] == 0 && r.host.spareFDs.Load() > 0 {
		if fd, err := r.open(folder); err == nil && !r.hold(folder, fd) {
			_ = unix.Close(fd)
		}
	}
	var stat unix.Stat_t
	if dir := int(r.fds[folder] - 1); dir >= 0 && unix.Fstat(dir, &stat) == nil && stat.Nlink == childless {
		if data, err := readFileAt(dir, "cgroup.procs", make([]byte, 0, 512)); err == nil {
			return appendPIDs(nil, data), nil
		}
	}
	return r.host.Procs(r.path)
}

// hold keeps a descriptor, if the budget allows.
func (r *Reader) hold(file, fd int) bool {
	if !take(&r.host.spareFDs) {
		return false
	}
	r.fds[file] = int32(fd + 1)
	return true
}

// read returns a file's content, which is empty for an absent optional file.
func (r *Reader) read(file int, buf *buffer) ([]byte, error) {
	if r.absent[file] {
		return nil, nil
	}
	fd := int(r.fds[file] - 1)
	if fd < 0 {
		var err error
		if fd, err = r.open(file); errors.Is(err, unix.ENOENT) && file >= firstOptional {
			r.absent[file] = true
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		if !r.hold(file, fd) {
			defer func() { _ = unix.Close(fd) }()
		}
	}
	for {
		// A read at offset 0 makes the kernel render the file afresh.
		if n, err := unix.Pread(fd, buf[:], 0); !errors.Is(err, unix.EINTR) {
			return buf[:max(n, 0)], err
		}
	}
}

func (r *Reader) open(file int) (int, error) {
	h := r.host
	name, dir := v1Files[file], h.dir("memory", r.path)
	switch {
	case h.V2():
		name = v2Files[file]
	case file == folder:
	case name == "", file >= cpuPressureFile && h.unified == "":
		return -1, unix.ENOENT
	case file >= cpuPressureFile:
		dir = h.unifiedDir(r.path)
	case file == cpuFile:
		dir = h.dir("cpuacct", r.path)
	}
	return unix.Open(filepath.Join(dir, name), unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// parseMemoryStat takes v1's "total_" figures, which include child cgroups as v2's do.
func (u *Usage) parseMemoryStat(data []byte, v2 bool) {
	if !v2 {
		data = data[max(bytes.Index(data, []byte("total_")), 0):]
	}
	for len(data) > 0 {
		var line []byte
		line, data = cut(data, '\n')
		key, value := cut(line, ' ')
		switch string(key) {
		case "total_inactive_file", "inactive_file":
			u.InactiveFile = number(value)
		case "total_rss", "anon":
			u.RSS = number(value)
		case "total_pgfault", "pgfault":
			u.Faults = number(value)
		case "total_pgmajfault", "pgmajfault":
			u.MajorFaults = number(value)
		case "total_swap":
			u.Swap = number(value)
		}
	}
}

// parsePressure reads lines such as "some avg10=0.12 avg60=0.03 avg300=0.00 total=4711".
func parsePressure(data []byte) Pressure {
	var p Pressure
	for len(data) > 0 {
		var line []byte
		line, data = cut(data, '\n')
		stall := &p.Some
		if bytes.HasPrefix(line, []byte("full")) {
			stall = &p.Full
		}
		for _, average := range [...]*float64{&stall.Avg10, &stall.Avg60, &stall.Avg300} {
			_, line = cut(line, '=')
			_, hundredths := cut(line, '.')
			*average = float64(number(line)*100+number(hundredths)) / 100
		}
		_, micros := cut(line, '=')
		stall.Nanos = number(micros) * 1000
	}
	return p
}

// valueOf returns the number on the line "key NUMBER", or 0.
func valueOf(data []byte, key string) uint64 {
	for len(data) > 0 {
		var line []byte
		line, data = cut(data, '\n')
		if name, value := cut(line, ' '); string(name) == key {
			return number(value)
		}
	}
	return 0
}

// number reads the digits that data starts with. A negative counter, which
// some kernels show for a moment, is 0; one that is too large is Unlimited.
func number(data []byte) uint64 {
	var n uint64
	for _, c := range data {
		digit := uint64(c - '0')
		if digit > 9 {
			break
		}
		if n > (math.MaxUint64-digit)/10 {
			return Unlimited
		}
		n = n*10 + digit
	}
	return n
}

// limit reads a limit. No limit is "max" on v2, and close to 2^63 on v1. Docker
// cannot clear a memory limit, so 2^62 stands for none as well.
func limit(data []byte) uint64 {
	if n := number(data); len(data) > 0 && data[0] != 'm' && n < 1<<62 {
		return n
	}
	return Unlimited
}

func cut(data []byte, separator byte) (before, after []byte) {
	if i := bytes.IndexByte(data, separator); i >= 0 {
		return data[:i], data[i+1:]
	}
	return data, nil
}
