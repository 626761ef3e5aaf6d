//go:build linux

// Package crilog writes a container's output to a file in CRI's format: "TIME STREAM F|P TEXT".
//
// A disk that takes nothing never blocks the container. The records wait in a backlog, and what doesn't fit
// there is lost, marked in the log, and counted.
package crilog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

const (
	// MaxBacklog bounds the memory that one container's waiting records take.
	MaxBacklog = 4 << 20
	retryDelay = 250 * time.Millisecond
	// noteInterval keeps a disk that is always nearly full from flooding the notes.
	noteInterval = time.Minute
)

// Log is one container's log. It is safe for concurrent use.
type Log struct {
	path     string
	counters *Counters
	notes    io.Writer
	put      func(*os.File, []byte) (int, error) // A test has it play a full disk.

	mu   sync.Mutex
	file *os.File // Nil if no log is wanted, or once it is closed.
	// backlog starts with a whole record, of which the file already has the first torn bytes.
	backlog []byte
	torn    int
	lost    map[Stream]int // Bytes of output that came after the backlog, and didn't fit.
	retry   *time.Timer    // Nil while nothing waits.
	notedAt time.Time
	// rotated is the file from before the last Reopen, for as long as the kubelet may yet take that back.
	rotated *os.File
}

// Create makes the file at a log's path, with its folder, unless it is there.
func Create(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o640)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(fmt.Errorf("%s is not a regular file", path), err, file.Close())
	}
	return file, nil
}

// Open takes an empty path for a container whose output is not to be kept. Notes gets a line when writing begins to fail.
func Open(path string, counters *Counters, notes io.Writer) (l *Log, err error) {
	l = &Log{path: path, counters: counters, notes: notes, put: (*os.File).Write, lost: map[Stream]int{}}
	if path != "" {
		l.file, err = Create(path)
	}
	return l, err
}

// Behind reports whether something still waits for the disk.
func (l *Log) Behind() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.retry != nil
}

// Close drops what still waits, and counts that as a gap.
func (l *Log) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.backlog) > 0 && len(l.lost) == 0 {
		l.counters.Gaps.Add(1)
	}
	_, _ = l.file.Close(), l.rotated.Close() // Each write has been checked.
	l.file, l.rotated, l.backlog = nil, nil, nil
	clear(l.lost)
}

// add takes the whole records that were made of so many bytes of a stream.
func (l *Log) add(stream Stream, records []byte, output int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.file == nil || len(records) == 0:
	case l.retry == nil:
		l.backlog = bytes.Clone(l.write(records))
		l.retryIfBehind()
	case len(l.lost) == 0 && len(l.backlog)+len(records) <= MaxBacklog:
		l.backlog = append(l.backlog, records...)
	default:
		if len(l.lost) == 0 {
			l.counters.Gaps.Add(1)
		}
		l.lost[stream] += output
	}
}

// write returns the records that the file doesn't have in full. Like all below, it needs the lock.
func (l *Log) write(records []byte) (rest []byte) {
	n, err := l.put(l.file, records[l.torn:]) // Whatever the cause, the cure is to try again.
	if err != nil && time.Since(l.notedAt) > noteInterval {
		l.notedAt = time.Now()
		fmt.Fprintln(l.notes, "a container's output waits for its log:", err)
	}
	l.counters.Bytes.Add(uint64(n))
	written := l.torn + n
	whole := bytes.LastIndexByte(records[:written], '\n') + 1
	l.torn = written - whole
	if whole == len(records) {
		return nil
	}
	return records[whole:]
}

// flush writes the backlog, and after it the marks of what was lost.
func (l *Log) flush() {
	if len(l.backlog) > 0 {
		l.backlog = l.write(l.backlog)
	}
	if len(l.backlog) == 0 && len(l.lost) > 0 {
		var marks []byte
		for stream, size := range l.lost {
			marks, _ = appendRecords(marks, stream, fmt.Appendf(nil, "[dockshim: %d bytes of output were lost here, as the log could not be written]\n", size), true)
		}
		clear(l.lost)
		l.backlog = l.write(marks)
	}
	l.retryIfBehind()
}

func (l *Log) retryIfBehind() {
	if l.retry != nil {
		l.retry.Stop()
		l.retry = nil
	}
	if len(l.backlog) > 0 {
		l.retry = time.AfterFunc(retryDelay, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.flush()
		})
	}
}
