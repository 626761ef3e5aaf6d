package logcopy

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/containerd/errdefs"
	"k8s.io/klog/v2"
)

// checkpointBytes bounds how much is converted again after a crash.
const checkpointBytes = 1 << 20

type buffers struct {
	frames  [2 * maxFrame]byte
	records []byte
}

var bufferPool = sync.Pool{New: func() any { return new(buffers) }}

// step copies one buffer's worth, and reports whether there may be more. Like
// all in this file, it needs the tail's lock.
func (t *tail) step() (more bool, err error) {
	exited := t.exited.Load()
	t.load()
	if exited && t.cursor.isFinal(t.Source) {
		return false, nil
	}

	err = t.resume(!exited)
	if exited && errors.Is(err, fs.ErrNotExist) {
		t.release() // the kubelet has deleted the log
		return false, nil
	}
	if err == nil {
		more, err = t.copyFrames(exited, 0)
	}
	if err != nil {
		t.closeOutput() // a failed write is resumed like a crash
		return false, err
	}

	if exited && !more {
		t.cursor.finished = true
		t.checkpoint()
		t.release()
	}
	return more, nil
}

// copyFrames converts the frames at the cursor or, if the cursor is at the end
// of a rotated file, moves it to the next. Unless enough is 0, it stops at that
// many bytes of records.
func (t *tail) copyFrames(exited bool, enough int) (more bool, err error) {
	if t.source == nil {
		return t.nextSource()
	}
	b := bufferPool.Get().(*buffers)
	defer bufferPool.Put(b)

	rotated := !isAt(t.source, t.Source) // before reading: only then is its end final
	behind := min(t.cursor.source.offset, maxBorrowed)
	n, err := t.source.ReadAt(b.frames[:], t.cursor.source.offset-behind)
	atEnd := errors.Is(err, io.EOF)
	if err != nil && !atEnd {
		return false, err
	}
	if t.Adopted && !t.cursor.source.isIn(t.source) { // With max-file=1, Docker 20.10 empties its file in place.
		t.closeSource()
		return t.nextSource()
	}

	c := converter{format: t.format, records: b.records[:0], enough: enough, skipUntil: t.cursor.skipUntil, gap: t.cursor.gap}
	used := c.convert(b.frames[:n], int(behind), atEnd && (rotated || exited))
	b.records = c.records

	written, err := t.output.put(c.records, t.cursor.size)
	t.logs.bytes.Add(uint64(written))
	if errors.Is(err, errDiverged) {
		klog.ErrorS(err, "Resuming a container's log by timestamp", "container", t.ID, "path", t.Path)
		return true, t.resumeByTime()
	}
	if err != nil {
		return false, err
	}
	if c.unreadable > 0 {
		t.logs.unreadable.Add(c.unreadable)
		klog.ErrorS(nil, "Skipped unreadable frames in Docker's log", "container", t.ID, "file", t.Source, "after", t.cursor.source.offset)
	}

	t.cursor.source.offset += int64(used) - behind
	t.cursor.size += int64(len(c.records))
	t.cursor.skipUntil, t.cursor.gap = c.skipUntil, c.gap
	if t.cursor.size-t.saved.size >= checkpointBytes {
		t.checkpoint()
	}
	if c.hasEnough() {
		return true, nil
	}
	if atEnd && rotated {
		return t.nextSource()
	}
	return !atEnd, nil
}

// nextSource opens the Docker file to read next, if there is one yet.
func (t *tail) nextSource() (found bool, err error) {
	files, err := openSources(t.Source)
	if err != nil {
		return false, err
	}
	defer files.close()

	at, first := files.find(t.cursor.source), t.cursor.source == position{}
	if at >= 0 && t.source == nil {
		t.source, err = files.unpack(at)
		return err == nil, err
	}
	if t.Adopted && first { // Its older files were never in the pod's log.
		at = max(len(files)-2, -1)
	}
	next, start := files.after(at)
	if next < 0 {
		return false, nil
	}
	source, err := files.unpack(next)
	if err != nil {
		return false, err
	}
	switch {
	case t.Adopted && first:
		start.offset = t.backlogStart(source)
	case at >= 0:
	case t.Adopted && t.source != nil && len(files) == 1 && t.format.follows(source, t.source): // With max-file=1, Docker deletes each file that it rotates.
	case !first || len(files) == sourceFiles: // Before our first read, only a full set of files can have lost one.
		t.logs.gaps.Add(1)
		t.cursor.gap = true
		klog.ErrorS(nil, "Docker rotated a container's log faster than it was copied, so lines may be lost; raise --docker-log-size", "container", t.ID)
	}
	t.closeSource()
	copied := t.cursor.source
	t.source, t.cursor.source = source, start
	t.checkpoint()
	// The file just copied stays for `docker logs`, as the new one may hold a single line.
	// A mark can be lost with its log file, and the cursor before it needs the older files.
	if !t.Adopted && t.saved == t.cursor && t.inStateFolder {
		t.kept, t.triesLeft = copied, emptyTries
		t.emptyOlder(files, at)
	}
	return true, nil
}

// resume makes sure that the CRI file is open and that the cursor fits it.
func (t *tail) resume(create bool) error {
	t.load()
	t.cursor.finished = false
	if t.output != nil && t.output.deleted() {
		t.closeOutput()
		if _, err := os.Lstat(t.Path); err == nil && t.saved.size == 0 {
			// The kubelet gave up on a Reopen, and renamed the old file back over ours.
			t.closeSource()
			t.cursor = t.saved
		}
	}
	if t.output == nil {
		return t.findOutput(create)
	}
	if t.output.replaced && t.output.size == t.cursor.size {
		return t.switchOutput() // completes a Reopen that a crash cut short
	}
	return nil
}

func (t *tail) findOutput(create bool) (err error) {
	if t.output, err = findOutput(t.Path, t.cursor.inode, create); err != nil {
		return err
	}
	switch {
	case t.output.inode == t.cursor.inode && t.output.size >= t.cursor.size:
		return nil
	case t.cursor.inode != 0 && t.cursor.size == 0:
		// The file was replaced before it held anything, so nothing can be doubled.
		t.cursor.inode, t.cursor.size = t.output.inode, t.output.size
		t.checkpoint()
		return nil
	default:
		return t.resumeByTime()
	}
}

// resumeByTime is the fallback when the cursor doesn't describe the CRI file:
// go on from its end, with the first frame that is newer than its last record.
// Timestamps repeat and step back, so this may drop or double a few lines.
func (t *tail) resumeByTime() error {
	last, err := t.output.seal()
	if err != nil {
		t.closeOutput()
		return err
	}
	t.cursor.inode, t.cursor.size, t.cursor.skipUntil = t.output.inode, t.output.size, last
	if t.cursor.source != (position{}) {
		t.checkpoint()
	}
	return nil
}

func (t *tail) reopen() error {
	if t.exited.Load() {
		return fmt.Errorf("container %s is not running: %w", t.ID, errdefs.ErrFailedPrecondition)
	}
	if err := t.replaceLink(); err != nil {
		return err
	}
	if err := t.resume(true); err != nil {
		return err
	}
	err := t.reachEndOfOutput()
	if isDiskFull(err) && t.output != nil {
		// The last record can't be completed here, so all of it goes into the new file.
		if err = t.output.dropTornRecord(); err == nil {
			err = t.reachEndOfOutput()
		}
	}
	if err != nil {
		t.closeOutput()
		return err
	}
	return t.switchOutput()
}

// reachEndOfOutput moves the cursor past what the CRI file already holds. After
// a crash or a failed write the file is ahead, and may end in half a record.
func (t *tail) reachEndOfOutput() (err error) {
	for more := true; more && err == nil && t.output.size > t.cursor.size; {
		more, err = t.copyFrames(false, int(t.output.size-t.cursor.size))
	}
	return err
}

// switchOutput moves the cursor to the end of the file that is at Path now.
func (t *tail) switchOutput() error {
	next, err := openOutput(t.Path, true)
	if err != nil {
		return err
	}
	before := t.cursor
	t.cursor.inode, t.cursor.size = next.inode, next.size
	if err := t.save(next); err != nil {
		t.cursor = before
		next.close()
		if next.size == 0 && next.inode != before.inode {
			_ = os.Remove(t.Path) // or the kubelet renames the old file over it
		}
		return err
	}
	t.closeOutput()
	t.output = next
	return nil
}

func (t *tail) release() {
	t.logs.watcher.unwatch(t)
	t.closeSource()
	t.closeOutput()
}

func (t *tail) closeSource() {
	_ = t.source.Close() // read only, or nil
	t.source = nil
}

func (t *tail) closeOutput() {
	if t.output != nil {
		t.output.close()
		t.output = nil
	}
}
