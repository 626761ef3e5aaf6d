package logcopy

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
	t          *testing.T
	docker     *driver
	stateDir   string
	rotations  int
	unwritable bool // the state folder
}

func newRig(t *testing.T, maxSize int64) *rig {
	job, docker := newJob(t, "c", maxSize)
	must(t, os.MkdirAll(filepath.Dir(job.Path), 0o755))
	stateDir := t.TempDir()
	c, err := New(stateDir, nil)
	must(t, err)
	r := &rig{tail: c.tail(job), t: t, docker: docker, stateDir: stateDir}
	must(t, r.resume(true))
	t.Cleanup(func() { r.release(); c.watcher.close() })
	return r
}

// kill loses all that is in memory.
func (r *rig) kill() {
	r.release()
	r.logs.tails.Delete(r.ID)
	r.tail = r.logs.tail(r.Job)
	if r.unwritable { // to load the cursor
		r.toggleStateFolder()
		r.toggleStateFolder()
	}
}

func (r *rig) catchUp() { must(r.t, r.drain(context.Background())) }

func (r *rig) finish() {
	r.exited.Store(true)
	r.catchUp()
}

func (r *rig) cursorPath() string { return filepath.Join(r.stateDir, "logs", r.ID) }

// toggleStateFolder takes the folder away, or puts it back.
func (r *rig) toggleStateFolder() {
	from, to := r.stateDir, r.stateDir+".away"
	if r.unwritable {
		from, to = to, from
	} else {
		r.load() // the folder only stands for one that can't be written
	}
	must(r.t, os.Rename(from, to))
	r.unwritable = !r.unwritable
}

// rewindCursor returns a function that undoes the saves made since this call.
func (r *rig) rewindCursor() func() {
	saved, err := os.ReadFile(r.cursorPath())
	marks := findMarks(r.Job)
	return func() {
		must(r.t, os.RemoveAll(r.cursorPath()))
		if err == nil {
			must(r.t, os.WriteFile(r.cursorPath(), saved, 0o600))
		}
		must(r.t, removeMarks(r.Job))
		for _, m := range marks {
			o, err := openOutput(m.path, false)
			must(r.t, err)
			must(r.t, setMark(r.Job, o, m.serial, cursorFrom(m.cursor)))
			o.close()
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
	for seed := range uint64(112) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			const fileSize = 150 << 10
			r := newRig(t, fileSize)
			fill := "\x00\xff\ra"
			if seed >= 100 { // taken over, and once rotated by the kubelet
				r.Adopted, r.format, r.docker.json, r.docker.compress = true, jsonFormat, true, seed%4 < 2
				r.docker.maxFiles, fill = 12, "\x00\"\ra" // Escapes fill files sooner.
				r.docker.printLines(1)
				r.catchUp()
			}
			copied, tears := 0, seed%3 == 0
			output := func() {
				for range random.IntN(6) {
					if r.docker.want.Len()-copied > fileSize { // stay within Docker's slack
						r.catchUp()
						copied = r.docker.want.Len()
					}
					size := []int{0, 1, 100, 100, 3000, 16 << 10, 40 << 10}[random.IntN(7)]
					line := bytes.Repeat([]byte{fill[random.IntN(4)]}, size)
					for i := 0; r.Adopted && i < size; i += 16 << 10 { // or two files could start alike
						line[i] = 'a' + byte(i>>14)
					}
					if random.IntN(10) == 0 && tears {
						torn := r.docker.frame("stdout", line[:min(size, 16<<10)], 0, true)
						r.docker.write(torn[:1+random.IntN(len(torn)-maxBorrowed-1)])
						r.docker.lost = true
					}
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
				if seed%2 == 1 && random.IntN(5) == 0 {
					r.toggleStateFolder()
				}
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
					renameBack()
					r.kill()
				case 1: // killed before the reply
					must(t, r.reopen())
					renameBack()
					r.kill()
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
			if c := r.logs.Counters(); c.Gaps != 0 || c.Unreadable != 0 && !tears {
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
		if gaps, marks := r.logs.Counters().Gaps, bytes.Count(rest, []byte(gapMark)); gaps != 1 || marks != 1 {
			t.Errorf("killed %v: %d gaps and %d marks, want 1 of each", killed, gaps, marks)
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
		r.docker.lost = true
	}
	r.finish()
	wantCopied(t, r.Job, r.docker)
	if got := r.logs.Counters().Unreadable; got != uint64(len(damage)) {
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
	if got, want := string(written(t, r.Job)), "2023-11-14T22:13:20.000000000Z stderr F hello, world\n"; got != want {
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

func TestLogsRotateWhileTheStateFolderIsUnwritable(t *testing.T) {
	r := newRig(t, 4000)
	r.docker.printLines(5)
	r.catchUp()
	r.toggleStateFolder()
	for range 10 { // until the state folder's cursor is in a file that Docker has deleted
		r.docker.printLines(50)
		r.catchUp()
		r.renameLog()
		must(t, r.reopen())
		r.kill()
	}

	r.toggleStateFolder()
	r.docker.printLines(10)
	r.finish()
	wantCopied(t, r.Job, r.docker)
	if marks, gaps := findMarks(r.Job), r.logs.Counters().Gaps; len(marks) > 0 || gaps > 0 {
		t.Errorf("%d marks are left, and %d gaps were counted", len(marks), gaps)
	}
}

func TestTheMarkOfAnotherContainerIsIgnored(t *testing.T) {
	r := newRig(t, 4000)
	must(t, setMark(Job{ID: "earlier"}, r.output, 1, cursor{size: 1}))
	if marks := findMarks(r.Job); len(marks) > 0 {
		t.Errorf("found %v", marks)
	}
}

func TestSavingFailsIfTheLogFileTakesNoMarkEither(t *testing.T) {
	r := newRig(t, 4000)
	r.docker.printLines(5)
	r.catchUp()
	r.toggleStateFolder()
	r.renameLog()
	next, err := openOutput(r.Path, true)
	must(t, err)
	next.close()
	r.cursor.inode, r.cursor.size = next.inode, 0
	if before := r.saved; r.save(next) == nil || r.saved != before {
		t.Error("the cursor counts as saved")
	}
}
