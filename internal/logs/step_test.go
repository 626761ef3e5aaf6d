package logs

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

// rig drives a tail by hand, so that a test chooses the order of all events.
type rig struct {
	*tail
	t         *testing.T
	docker    *driver
	stateDir  string
	rotations int
}

func newRig(t *testing.T, maxSize int64) *rig {
	job, docker := newJob(t, "c", maxSize)
	must(t, os.MkdirAll(filepath.Dir(job.Path), 0o755))
	stateDir := t.TempDir()
	c, err := New(stateDir)
	must(t, err)
	r := &rig{tail: c.tail(job), t: t, docker: docker, stateDir: stateDir}
	must(t, r.resume(true))
	t.Cleanup(func() { r.release(); c.watcher.close() })
	return r
}

// kill loses all that is in memory.
func (r *rig) kill() {
	r.release()
	delete(r.copier.tails, r.ID)
	r.tail = r.copier.tail(r.Job)
}

func (r *rig) catchUp() { must(r.t, r.drain(context.Background())) }

func (r *rig) finish() {
	r.exited.Store(true)
	r.catchUp()
}

func (r *rig) cursorPath() string { return filepath.Join(r.stateDir, r.ID) }

// rewindCursor returns a function that undoes the saves made since this call.
func (r *rig) rewindCursor() func() {
	saved, err := os.ReadFile(r.cursorPath())
	return func() {
		must(r.t, os.RemoveAll(r.cursorPath()))
		if err == nil {
			must(r.t, os.WriteFile(r.cursorPath(), saved, 0o600))
		}
	}
}

// renameLog is the first half of the kubelet's rotation.
func (r *rig) renameLog() (undo func()) {
	r.rotations++
	rotated := fmt.Sprintf("%s.%06d", r.Path, r.rotations)
	must(r.t, os.Rename(r.Path, rotated))
	return func() { must(r.t, os.Rename(rotated, r.Path)) }
}

// tearWrite kills the tail in the middle of a write.
func (r *rig) tearWrite(random *rand.Rand) {
	must(r.t, r.resume(true))
	before, rewind := r.output.size, r.rewindCursor()
	_, err := r.step()
	must(r.t, err)
	if added := r.output.size - before; added > 0 {
		must(r.t, r.output.file.Truncate(before+random.Int64N(added)))
		rewind()
	}
	r.kill()
}

func TestNothingIsLostOrDoubledInAnyOrderOfEvents(t *testing.T) {
	for seed := range uint64(50) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			const fileSize = 150 << 10
			r := newRig(t, fileSize)
			copied := 0
			output := func() {
				for range random.IntN(6) {
					if r.docker.want.Len()-copied > fileSize { // stay within Docker's slack
						r.catchUp()
						copied = r.docker.want.Len()
					}
					size := []int{0, 1, 100, 100, 3000, 16 << 10, 40 << 10}[random.IntN(7)]
					line := bytes.Repeat([]byte{[]byte("\x00\xff\ra")[random.IntN(4)]}, size)
					r.docker.print([]string{"stdout", "stderr"}[random.IntN(2)], line)
				}
			}
			mishap := func() {
				output()
				switch random.IntN(4) {
				case 0:
					r.kill()
				case 1:
					r.tearWrite(random)
				default:
					_, err := r.step()
					must(t, err)
				}
			}
			for range 40 {
				mishap()
				if random.IntN(3) > 0 {
					continue
				}
				renameBack := r.renameLog()
				if random.IntN(2) == 0 && r.saved != (cursor{}) {
					mishap()
				}
				switch rewind := r.rewindCursor(); random.IntN(8) {
				case 0: // Reopen never arrives
					r.kill()
					renameBack()
				case 1: // killed before the reply
					must(t, r.reopen())
					r.kill()
					renameBack()
				case 2: // the reply comes too late
					must(t, r.reopen())
					renameBack()
				case 3: // killed between making the file and saving the cursor, and the kubelet too
					must(t, r.reopen())
					rewind()
					r.kill()
					r.catchUp()
				default:
					must(t, r.reopen())
				}
				must(t, r.resume(true)) // Follow comes before the kubelet can list containers to rotate again
			}
			r.finish()
			wantCopied(t, r.Job, r.docker)
			if c := r.copier.Counters(); c.Gaps != 0 || c.Unreadable != 0 {
				t.Errorf("counters are %+v, want no gap and nothing unreadable", c)
			}
		})
	}
}

func TestAnOverrunIsCountedAndTheRestIsCopied(t *testing.T) {
	for _, killed := range []bool{false, true} {
		r := newRig(t, 1000)
		r.docker.printLines(3)
		r.catchUp()
		first := bytes.Clone(r.docker.want.Bytes())
		if killed {
			r.kill()
		}
		r.docker.printLines(200)
		r.finish()

		rest, ok := bytes.CutPrefix(written(t, r.Job), first)
		lines := bytes.SplitAfter(r.docker.want.Bytes(), []byte("\n"))
		if !ok || bytes.Contains(rest, lines[0]) || !bytes.HasSuffix(rest, bytes.Join(lines[len(lines)-30:], nil)) {
			t.Errorf("killed %v: the log lacks the first lines or the last, or doubles one:\n%s", killed, rest)
		}
		if gaps := r.copier.Counters().Gaps; gaps != 1 {
			t.Errorf("killed %v: %d gaps, want 1", killed, gaps)
		}
	}
}

func TestDamageCostsOnlyTheDamagedFrames(t *testing.T) {
	r := newRig(t, 1<<20)
	whole := frame("stdout", r.docker.now, bytes.Repeat([]byte("x"), 500), 0, true)
	damage := [][]byte{whole[:300], make([]byte, 4096), frame("stdin", r.docker.now, nil, 0, true), frame("stdout", r.docker.now, []byte("a\nb"), 0, true), whole[:9]}
	for _, d := range damage {
		r.docker.printLines(10)
		r.docker.write(d)
	}
	r.finish()
	wantCopied(t, r.Job, r.docker)
	if got := r.copier.Counters().Unreadable; got != uint64(len(damage)) {
		t.Errorf("%d unreadable stretches, want %d", got, len(damage))
	}
}

func TestHalfAFrameWaitsForItsRest(t *testing.T) {
	r := newRig(t, 1<<20)
	whole := frame("stderr", r.docker.now, []byte("hello, world"), 0, true)
	for i := range whole {
		if got := written(t, r.Job); len(got) > 0 {
			t.Fatalf("%d bytes of a frame gave %q", i, got)
		}
		r.docker.write(whole[i : i+1])
		r.catchUp()
	}
	if got, want := string(written(t, r.Job)), "2027-01-15T08:00:00.000000000Z stderr F hello, world\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWithoutItsCursorACopyResumesByTime(t *testing.T) {
	for name, spoil := range map[string]func(path string) error{
		"missing": os.Remove,
		"torn":    func(path string) error { return os.Truncate(path, 3) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 4000)
			r.docker.printLines(50)
			r.catchUp()
			r.kill()
			must(t, spoil(r.cursorPath()))
			r.docker.printLines(50)
			r.finish()
			wantCopied(t, r.Job, r.docker)
		})
	}
}

func TestALogThatSomeoneChangedIsAppendedTo(t *testing.T) {
	r := newRig(t, 1<<20)
	r.docker.printLines(5)
	r.catchUp()
	_, err := r.output.file.WriteString("a stranger's text")
	must(t, err)
	r.docker.want.WriteString("a stranger's text\n")
	r.kill()
	r.docker.printLines(5)
	r.finish()
	wantCopied(t, r.Job, r.docker)
}

func TestADeletedLogIsMadeAgainWhileTheContainerRuns(t *testing.T) {
	r := newRig(t, 1<<20)
	r.docker.printLines(5)
	r.catchUp()
	must(t, os.Remove(r.Path))
	r.docker.want.Reset()
	r.docker.printLines(5)
	r.catchUp()
	wantCopied(t, r.Job, r.docker)
}

func TestLogsFlowWhileTheStateFolderIsUnwritable(t *testing.T) {
	r := newRig(t, 4000)
	must(t, os.Remove(r.stateDir))
	r.docker.printLines(100)
	r.catchUp()
	wantCopied(t, r.Job, r.docker)

	renameBack := r.renameLog()
	if err := r.reopen(); err == nil {
		t.Fatal("Reopen succeeded without saving its cursor")
	}
	if _, err := os.Lstat(r.Path); err == nil {
		t.Error("a failed Reopen left a new file")
	}
	renameBack()

	must(t, os.Mkdir(r.stateDir, 0o700))
	r.renameLog()
	must(t, r.reopen())
	r.kill()
	r.docker.printLines(10)
	r.finish()
	wantCopied(t, r.Job, r.docker)
}
