//go:build linux

package crilog

import (
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Counters are totals over a node's logs. The monitors share them through a file, so that a scrape wakes none of them.
type Counters struct {
	Bytes atomic.Uint64 // Written to log files.
	Gaps  atomic.Uint64 // Stretches of output that were lost.
}

// ShareCounters maps the file, which it makes if need be. After an error, the counters are this process's alone.
func ShareCounters(path string) (*Counters, error) {
	const size = int(unsafe.Sizeof(Counters{}))
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return new(Counters), err
	}
	defer file.Close()
	// Without its page, the first count on a full file system would end the process.
	err = unix.Fallocate(int(file.Fd()), 0, 0, int64(size))
	memory, mapErr := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err = errors.Join(err, mapErr); err != nil {
		return new(Counters), err
	}
	return (*Counters)(unsafe.Pointer(&memory[0])), nil
}
