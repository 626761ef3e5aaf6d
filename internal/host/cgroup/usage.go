package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"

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

// OrZero returns 0 for Unlimited.
func OrZero(limit uint64) uint64 {
	if limit == Unlimited {
		return 0
	}
	return limit
}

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

// Usage reads a cgroup once.
func (h *Host) Usage(path string) (Usage, error) {
	r := h.Reader(path)
	defer r.Close()
	return r.Usage()
}

// Usage reads the counters. The error for a missing cgroup matches fs.ErrNotExist.
func (r *Reader) Usage() (Usage, error) { return r.read(nil) }

// read also fills details, unless that is nil.
func (r *Reader) read(details *Details) (Usage, error) {
	u, err := r.readOnce(details)
	if errors.Is(err, unix.ENODEV) { // the cgroup was removed, and may have been made again
		r.Close()
		u, err = r.readOnce(details)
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

func (r *Reader) readOnce(details *Details) (u Usage, _ error) {
	p, v2 := pass{reader: r}, r.host.V2()
	memory := p.required("memory.stat")
	u.parseMemoryStat(memory, v2)
	if details != nil {
		*details = memoryDetails(memory, v2)
	}
	if v2 {
		u.Memory, u.MemoryLimit = number(p.required("memory.current")), limit(p.required("memory.max"))
		u.Swap, u.SwapLimit = number(p.optional("memory.swap.current")), limit(p.optional("memory.swap.max"))
		cpu := p.required("cpu.stat")
		u.CPUNanos = valueOf(cpu, "usage_usec") * 1000
		if details != nil {
			details.readUnified(&p, cpu)
		}
		return u, p.err
	}
	u.Memory, u.MemoryLimit = number(p.required("memory.usage_in_bytes")), limit(p.required("memory.limit_in_bytes"))
	u.SwapLimit = limit(p.optional("memory.memsw.limit_in_bytes"))
	if u.SwapLimit != Unlimited { // v1 limits the sum of memory and swap
		u.SwapLimit -= min(u.SwapLimit, u.MemoryLimit)
	}
	u.CPUNanos = number(p.required("cpuacct.usage"))
	if details != nil {
		details.readLegacy(&p)
	}
	return u, p.err
}

// Pressures reads the pressure files, and reports whether the kernel has them:
// they need the v2 hierarchy, which a hybrid host also has.
func (r *Reader) Pressures() (Pressures, bool) {
	p := pass{reader: r}
	all := Pressures{parsePressure(p.required("cpu.pressure")), parsePressure(p.required("memory.pressure")), parsePressure(p.required("io.pressure"))}
	if p.err != nil {
		return Pressures{}, false
	}
	return all, true
}

// parseMemoryStat takes v1's "total_" figures, which include child cgroups as v2's do.
func (u *Usage) parseMemoryStat(data []byte, v2 bool) {
	if !v2 {
		data = data[max(bytes.Index(data, []byte("total_")), 0):]
	}
	for line, rest := cut(data, '\n'); len(line) > 0; line, rest = cut(rest, '\n') {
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
	for line, rest := cut(data, '\n'); len(line) > 0; line, rest = cut(rest, '\n') {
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
	for line, rest := cut(data, '\n'); len(line) > 0; line, rest = cut(rest, '\n') {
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

// cut also splits lines here, since bytes.Lines would move the buffer of each reading to the heap.
func cut(data []byte, separator byte) (before, after []byte) {
	if i := bytes.IndexByte(data, separator); i >= 0 {
		return data[:i], data[i+1:]
	}
	return data, nil
}
