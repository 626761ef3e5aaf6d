//go:build linux

package crilog

import (
	"errors"
	"io"
	"math"
	"os"
	"syscall"
	"time"
)

// The kubelet renames a log, and asks for a new file. If it hears no answer, as when dockshim is killed, it renames
// the old file back, and so deletes the new one. That is looked for until its call must have ended.
const takeBackTime, takeBackPoll = 3 * time.Minute, 500 * time.Millisecond

// Reopen moves on to a new file at the path, after the kubelet has renamed the old one. On an error there is no new file.
func (l *Log) Reopen() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil {
		return errors.New("the container has no log file to reopen")
	}
	l.followTakeBack()
	next, err := Create(l.path)
	if err != nil {
		return err
	}
	// A record that the disk cut short goes, whole, into the new file.
	if info, err := l.file.Stat(); err == nil && l.torn > 0 {
		_ = l.file.Truncate(info.Size() - int64(l.torn)) // If it stays, it is only a last line without an end.
	}
	_ = l.rotated.Close()
	l.rotated, l.file, l.torn = l.file, next, 0
	l.flush()
	go l.awaitTakeBack(l.rotated)
	return nil
}

func (l *Log) awaitTakeBack(rotated *os.File) {
	for end, waiting := time.Now().Add(takeBackTime), true; waiting; {
		time.Sleep(takeBackPoll)
		l.mu.Lock()
		l.followTakeBack()
		if l.rotated == rotated && (time.Now().After(end) || isDeleted(rotated)) {
			_ = rotated.Close()
			l.rotated = nil
		}
		waiting = l.rotated == rotated
		l.mu.Unlock()
	}
}

// followTakeBack goes back to the rotated file, with all that the deleted one has had meanwhile. It needs the lock.
func (l *Log) followTakeBack() {
	if l.rotated == nil || !isDeleted(l.file) || isDeleted(l.rotated) {
		return
	}
	if _, err := io.Copy(l.rotated, io.NewSectionReader(l.file, 0, math.MaxInt64)); err != nil {
		l.counters.Gaps.Add(1)
	}
	_ = l.file.Close()
	l.file, l.rotated = l.rotated, nil
}

func isDeleted(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0
}
