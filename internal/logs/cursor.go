package logs

import (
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
	finished  bool  // the container has exited, and all was copied
}

// load reads the saved cursor, once. A tail that has none resumes by time.
func (t *tail) load() {
	if t.loaded {
		return
	}
	t.loaded = true
	r, err := t.copier.cursors.Load(t.ID)
	if err != nil {
		if !errdefs.IsNotFound(err) {
			klog.ErrorS(err, "Cannot read a log cursor; resuming by timestamp", "container", t.ID)
		}
		return
	}
	t.saved = cursor{
		source:    position{headLen: r.SourceHeadLength, headSum: r.SourceHeadSum, offset: r.SourceOffset},
		inode:     r.OutputInode,
		size:      r.OutputSize,
		skipUntil: r.SkipUntil,
		finished:  r.Finished,
	}
	if t.saved.source.offset < 0 || t.saved.size < 0 {
		klog.ErrorS(nil, "A log cursor is corrupt; resuming by timestamp", "container", t.ID)
		t.saved = cursor{}
	}
	t.cursor = t.saved
}

// save stores the cursor without fsync: the logs that it describes have none.
func (t *tail) save() error {
	c := t.cursor
	if c == t.saved {
		return nil
	}
	err := t.copier.cursors.SaveLazily(t.ID, &pb.LogCursor{
		SourceHeadLength: c.source.headLen,
		SourceHeadSum:    c.source.headSum,
		SourceOffset:     c.source.offset,
		OutputInode:      c.inode,
		OutputSize:       c.size,
		SkipUntil:        c.skipUntil,
		Finished:         c.finished,
	})
	if err != nil && !errdefs.IsFailedPrecondition(err) { // a newer version's stays, and we do without
		return err
	}
	t.saved = c
	return nil
}

// checkpoint saves the cursor if it can. An old one only makes resuming slower,
// so a full state folder doesn't stop the logs.
func (t *tail) checkpoint() {
	err := t.save()
	if err != nil && !t.saveFailed {
		klog.ErrorS(err, "Cannot save a log cursor", "container", t.ID)
	}
	t.saveFailed = err != nil
}
