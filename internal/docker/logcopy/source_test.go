package logcopy

import (
	"bytes"
	"io"
	"os"
	"testing"
)

// linesPerFile fill one of Docker's files in a rig of size 1000.
const linesPerFile = 8

// wantFilled compares Docker's files, newest first, with a picture: # for one that holds data.
func (r *rig) wantFilled(want string) {
	r.t.Helper()
	got := []byte(".....")
	for age := range got {
		if info, err := os.Stat(sourcePath(r.Source, age)); err == nil && info.Size() > 0 {
			got[age] = '#'
		}
	}
	if string(got) != want {
		r.t.Errorf("Docker's files are %s, want %s", got, want)
	}
}

func (r *rig) copyFiles(n int) {
	for range n {
		r.docker.printLines(linesPerFile)
		r.catchUp()
	}
}

func TestCopiedFilesAreEmptiedButForTheNewestTwo(t *testing.T) {
	r := newRig(t, 1000)
	r.copyFiles(7)
	r.wantFilled("##...")
	r.kill()
	r.docker.printLines(4 * linesPerFile) // the slack is as large as ever
	r.wantFilled("#####")
	r.finish()
	r.wantFilled("##...")
	wantCopied(t, r.Job, r.docker)
	if gaps := r.logs.Counters().Gaps; gaps != 0 {
		t.Errorf("%d gaps, want none", gaps)
	}
}

func TestAFileThatIsBeingReadIsEmptiedLaterAndSoAreNewerOnes(t *testing.T) {
	r := newRig(t, 1000)
	r.copyFiles(1)
	want, err := os.ReadFile(sourcePath(r.Source, 0))
	must(t, err)
	reader, err := os.Open(sourcePath(r.Source, 0))
	must(t, err)
	r.copyFiles(3)
	r.wantFilled("####.")
	if got, err := io.ReadAll(reader); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the reader got %d bytes and %v, want %d", len(got), err, len(want))
	}
	must(t, reader.Close())
	r.copyFiles(1)
	r.wantFilled("##...")
}

// A child of the daemon has its files open from its fork to its exec.
func TestAFileThatWasOpenForAMomentIsEmptiedWithoutAnotherRotation(t *testing.T) {
	r := newRig(t, 1000)
	r.copyFiles(1)
	child, err := os.Open(sourcePath(r.Source, 0))
	must(t, err)
	r.copyFiles(2)
	r.wantFilled("###..")
	must(t, child.Close())
	r.wake()
	eventually(t, "the tail is at rest", func() bool { return r.news.Load() == 0 })
	r.wantFilled("##...")
}

func TestTheTriesToEmptyAFileThatStaysOpenEnd(t *testing.T) {
	r := newRig(t, 1000)
	r.copyFiles(1)
	reader, err := os.Open(sourcePath(r.Source, 0))
	must(t, err)
	defer reader.Close()
	r.copyFiles(2)
	r.triesLeft = 3
	r.wake()
	eventually(t, "the tail is at rest", func() bool { return r.news.Load() == 0 })
	if r.triesLeft != 0 {
		t.Errorf("%d tries were never made", r.triesLeft)
	}
	r.wantFilled("###..")
}

func TestFilesStayWhileTheStateFoldersCursorNeedsThem(t *testing.T) {
	r := newRig(t, 1000)
	r.copyFiles(1)
	r.toggleStateFolder()
	r.copyFiles(3)
	r.wantFilled("####.")
	r.toggleStateFolder()
	r.copyFiles(1)
	r.wantFilled("##...")
}

func TestEmptyingSparesTheFileThatHasTakenTheName(t *testing.T) {
	r := newRig(t, 1000)
	r.docker.printLines(2 * linesPerFile)
	old, err := os.Open(sourcePath(r.Source, 1))
	must(t, err)
	r.docker.printLines(2 * linesPerFile)
	must(t, empty(old))
	r.wantFilled("###..")
}

func TestAFinishedLogCostsARestartNoTailUnlessItHasGrown(t *testing.T) {
	r := newRig(t, 1000)
	r.copyFiles(1)
	r.finish()
	r.logs.tails.Delete(r.ID)
	must(t, r.logs.finish(t.Context(), r.Job))
	if len(r.logs.tails.Values()) > 0 {
		t.Error("a finished log got a tail")
	}
	r.docker.printLines(1) // after `docker start`
	must(t, r.logs.finish(t.Context(), r.Job))
	wantCopied(t, r.Job, r.docker)
}
