package logcopy

import (
	"errors"

	"github.com/containerd/errdefs"
	"k8s.io/klog/v2"

	pb "github.com/dockshim/dockshim/proto"
)

// A cursor says that the frames before source became the first size bytes of
// the CRI file with this inode. The zero cursor is before the oldest frame.
type cursor struct {
	source    position
	inode     uint64
	size      int64
	skipUntil int64 // drop frames until one is newer than this; 0 for none
	gap       bool  // output has been lost, and the log has yet to say so
	finished  bool  // the container has exited, and all was copied
}

// isFinal reports whether all was copied, and Docker has written nothing since.
func (c cursor) isFinal(source string) bool {
	return c.finished && c.source.offset == sizeOf(source)
}

func cursorFrom(r *pb.LogCursor) cursor {
	return cursor{
		source:    position{headLen: r.SourceHeadLength, headSum: r.SourceHeadSum, offset: r.SourceOffset},
		inode:     r.OutputInode,
		size:      r.OutputSize,
		skipUntil: r.SkipUntil,
		gap:       r.Gap,
		finished:  r.Finished,
	}
}

func (c cursor) record() *pb.LogCursor {
	return &pb.LogCursor{
		SourceHeadLength: c.source.headLen,
		SourceHeadSum:    c.source.headSum,
		SourceOffset:     c.source.offset,
		OutputInode:      c.inode,
		OutputSize:       c.size,
		SkipUntil:        c.skipUntil,
		Gap:              c.gap,
		Finished:         c.finished,
	}
}

// load reads the saved cursor, once. A tail that has none resumes by time.
func (t *tail) load() {
	if t.loaded {
		return
	}
	t.loaded = true
	var r *pb.LogCursor
	var err error
	if marks := findMarks(t.Job); len(marks) > 0 {
		newest := marks[len(marks)-1]
		r, t.lastMark = newest.cursor, newest.serial
	} else if r, err = t.logs.cursors.Load(t.ID); err != nil {
		if !errdefs.IsNotFound(err) {
			klog.ErrorS(err, "Cannot read a log cursor; resuming by timestamp", "container", t.ID)
		}
		return
	}
	t.saved = cursorFrom(r)
	if t.saved.source.offset < 0 || t.saved.size < 0 {
		klog.ErrorS(nil, "A log cursor is corrupt; resuming by timestamp", "container", t.ID)
		t.saved = cursor{}
	}
	t.cursor = t.saved
}

// save stores the cursor in the state folder or, failing that, as a mark on the
// file that it is in. There is no fsync: the logs that it describes have none.
func (t *tail) save(in *output) error {
	if t.cursor == t.saved {
		return nil
	}
	err := t.logs.cursors.SaveLazily(t.ID, t.cursor.record())
	switch {
	case err == nil && t.lastMark > 0:
		if err := removeMarks(t.Job); err != nil {
			return err
		}
		t.lastMark = 0
	case err == nil, errdefs.IsFailedPrecondition(err): // a newer version's stays, and we do without
	case in == nil:
		return err
	default:
		if markErr := setMark(t.Job, in, t.lastMark+1, t.cursor); markErr != nil {
			return errors.Join(err, markErr)
		}
		t.lastMark++
		if t.lastMark == 1 {
			klog.ErrorS(err, "Cannot save a log cursor in the state folder; keeping it on the log file", "container", t.ID)
		}
	}
	t.saved, t.inStateFolder = t.cursor, err == nil
	return nil
}

// checkpoint saves the cursor if it can. An old one only makes resuming slower,
// so a full state folder doesn't stop the logs.
func (t *tail) checkpoint() {
	err := t.save(t.output)
	if err != nil && !t.saveFailed {
		klog.ErrorS(err, "Cannot save a log cursor", "container", t.ID)
	}
	t.saveFailed = err != nil
}
