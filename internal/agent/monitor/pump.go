//go:build linux

package monitor

import (
	"errors"
	"io"
	"os"
	goruntime "runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// largestPipe is the most that a process can make a pipe hold, unless it is privileged.
	largestPipe = 1 << 20
	chunkSize   = 64 << 10
	// A flood comes in small writes. Waking for each costs more than all the rest, so after one of floodWrite they gather for floodPause.
	floodWrite, floodPause = 1 << 10, 300 * time.Microsecond
)

// chunks lends buffers, so that a silent stream holds none.
var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// pumps move a process's output.
type pumps struct {
	from      stdio
	delivered chan struct{} // Closed once the writers have had all that they will get, and are closed.
}

// startPumps closes the pipes at their end. It leaves a terminal open, as closing one would hang it up.
func startPumps(from stdio, stdout, stderr io.WriteCloser) *pumps {
	p := &pumps{from: from, delivered: make(chan struct{})}
	var delivering sync.WaitGroup
	for source, to := range map[*os.File]io.WriteCloser{from.out: stdout, from.err: stderr} {
		if source == nil {
			_ = to.Close()
			continue
		}
		delivering.Go(func() {
			deliver(source, to, from.terminal)
			if !from.terminal {
				go discard(source)
			}
		})
	}
	go func() {
		delivering.Wait()
		close(p.delivered)
	}()
	return p
}

// finish follows the process's exit. Its children may hold the pipes for ever, so they get only a little longer.
func (p *pumps) finish(linger time.Duration) {
	_ = p.from.out.SetReadDeadline(time.Now().Add(linger)) // It fails if the stream has ended.
	_ = p.from.err.SetReadDeadline(time.Now().Add(linger))
}

// deliver passes on all that was written before the deadline, however slow the writer is.
func deliver(from *os.File, to io.WriteCloser, terminal bool) {
	defer to.Close()
	var err error
	for err == nil {
		var n int
		n, err = moveChunk(from, to, true)
		if n >= floodWrite && n < chunkSize && !terminal { // A terminal has too little room to gather in.
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(floodPause))), nil) // Go's own timers would take a millisecond.
		}
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	err = from.SetReadDeadline(time.Time{})
	for left := largestPipe; left > 0 && err == nil; {
		var n int
		n, err = moveChunk(from, to, false)
		left -= n
	}
}

// discard keeps reading, since a child that is left running would otherwise block, or die of SIGPIPE.
func discard(from *os.File) {
	defer from.Close()
	for {
		if _, err := moveChunk(from, io.Discard, true); errors.Is(err, os.ErrDeadlineExceeded) {
			_ = from.SetReadDeadline(time.Time{})
		} else if err != nil {
			return
		}
	}
}

// moveChunk goes on reading if the writer fails, for the same reason.
func moveChunk(from *os.File, to io.Writer, wait bool) (n int, err error) {
	defer goruntime.Gosched() // A flood must not keep the one thread from other work.
	raw, err := from.SyscallConn()
	if err != nil {
		return 0, err
	}
	var chunk *[chunkSize]byte
	waitErr := raw.Read(func(fd uintptr) (done bool) {
		chunk = chunks.Get().(*[chunkSize]byte)
		n, err = unix.Read(int(fd), chunk[:])
		if n <= 0 {
			chunks.Put(chunk)
			chunk = nil
		}
		return !wait || !errors.Is(err, unix.EAGAIN)
	})
	switch {
	case waitErr != nil:
		return 0, waitErr
	case n > 0:
		_, _ = to.Write(chunk[:n])
		chunks.Put(chunk)
		return n, nil
	case err != nil: // A terminal ends with EIO.
		return 0, err
	}
	return 0, io.EOF
}
