package logcopy

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// adopted is a running container as cri-dockerd left it, and the Logs that serve it.
type adopted struct {
	*Logs
	t         *testing.T
	c         translate.Object
	log       Job
	docker    *driver
	root      string
	stop      func()
	rotations int
}

func newAdopted(t *testing.T, maxSize int64) *adopted {
	const id = "0123456789abcdef"
	a := &adopted{t: t, root: t.TempDir(), stop: func() {}}
	a.log, a.docker = newJob(t, id, maxSize)
	a.docker.path, a.docker.json = filepath.Join(a.root, "containers", id, id+"-json.log"), true
	a.c = translate.Object{ID: id, Container: &pb.Container{LogPath: a.log.Path}, State: translate.State{
		Adopted: true, Phase: runtimeapi.ContainerState_CONTAINER_RUNNING, JSONLogPath: a.docker.path,
	}}
	must(t, os.MkdirAll(filepath.Dir(a.docker.path), 0o700))
	must(t, os.MkdirAll(filepath.Dir(a.log.Path), 0o755))
	must(t, os.Symlink(a.docker.path, a.log.Path))
	return a
}

func (a *adopted) restart() {
	a.stop()
	a.Logs, a.stop = start(a.t, a.root)
	a.dockerRoot = func() string { return a.root }
	must(a.t, a.Update(nil, &a.c))
}

func (a *adopted) change(edit func(c *translate.Object)) {
	before := a.c
	edit(&a.c)
	must(a.t, a.Update(&before, &a.c))
}

func (a *adopted) exit() {
	a.change(func(c *translate.Object) { c.Phase, c.FinishedAt = runtimeapi.ContainerState_CONTAINER_EXITED, 1 })
}

func (a *adopted) prune() {
	must(a.t, os.RemoveAll(filepath.Dir(a.docker.path)))
	a.c.Lost, a.c.JSONLogPath = true, ""
	a.restart()
}

// rename is the first half of the kubelet's rotation.
func (a *adopted) rename() (rotated string) {
	a.rotations++
	rotated = fmt.Sprintf("%s.%06d", a.log.Path, a.rotations)
	must(a.t, os.Rename(a.log.Path, rotated))
	return rotated
}

func (a *adopted) rotate() {
	a.rename()
	must(a.t, a.Reopen(a.t.Context(), &a.c))
}

func (a *adopted) wantLink(want string) {
	a.t.Helper()
	if got, err := os.Readlink(a.log.Path); got != want {
		a.t.Fatalf("the log is a link to %q (%v), want %q", got, err, want)
	}
}

func (a *adopted) wantGaps(want uint64) {
	a.t.Helper()
	if got := a.Counters(); got.Gaps != want || got.Unreadable != 0 {
		a.t.Errorf("the counters are %+v, want %d gaps and nothing unreadable", got, want)
	}
}

func TestALinkBecomesAFileAtItsFirstRotation(t *testing.T) {
	for name, interrupt := range map[string]func(a *adopted, rotated string){
		"undisturbed": func(a *adopted, _ string) { must(a.t, a.Reopen(a.t.Context(), &a.c)) },
		"a restart before Reopen": func(a *adopted, _ string) {
			a.restart()
			must(a.t, a.Reopen(a.t.Context(), &a.c))
		},
		"the reply is lost": func(a *adopted, rotated string) {
			must(a.t, a.Reopen(a.t.Context(), &a.c))
			a.stop()
			must(a.t, os.Rename(rotated, a.log.Path))
			a.docker.printLines(3)
			a.restart()
			a.rotate()
		},
		"killed once the link is gone": func(a *adopted, rotated string) {
			must(a.t, os.Remove(rotated))
			a.restart()
			a.rotate()
		},
		"killed before the file has a cursor": func(a *adopted, rotated string) {
			must(a.t, os.Remove(rotated))
			must(a.t, os.WriteFile(a.log.Path, nil, 0o600))
			a.restart()
			a.rotate()
		},
		"linked again for cri-dockerd": func(a *adopted, rotated string) {
			must(a.t, a.Reopen(a.t.Context(), &a.c))
			a.stop()
			must(a.t, os.Remove(rotated))
			must(a.t, os.Remove(a.log.Path))
			must(a.t, os.Symlink(a.docker.path, a.log.Path))
			a.restart()
			a.wantLink(a.docker.path)
			a.rotate()
		},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAdopted(t, 1<<30)
			a.docker.printLines(2000)
			a.docker.print("stderr", bytes.Repeat([]byte{0}, 40<<10))
			a.restart()
			must(t, a.Follow(&a.c))
			a.wantLink(a.docker.path)

			interrupt(a, a.rename())
			a.wantLink("")
			a.docker.printLines(5)
			awaitCopied(t, a.log, a.docker)
			a.restart()
			a.rotate()
			a.docker.log("stdout", []byte("no newline"), 1, false)
			a.exit()
			wantCopied(t, a.log, a.docker)
			a.wantGaps(0)
			a.prune()
			must(t, a.Update(&a.c, nil))
			wantCopied(t, a.log, a.docker)
		})
	}
}

func TestOnlyTheEndOfAHugeLogIsCopiedAndNoneOfItIntoTheNewFile(t *testing.T) {
	a := newAdopted(t, 1<<40)
	a.docker.write(nil)
	must(t, os.Truncate(a.docker.path, 20<<30))
	for sizeOf(a.docker.path) < 20<<30+maxBacklog+1<<20 {
		a.docker.print("stdout", bytes.Repeat([]byte("x"), 10_000))
	}
	a.restart()
	a.rotate()
	got := written(t, a.log)
	if len(got) > maxBacklog || len(got) < maxBacklog*9/10 || !bytes.HasSuffix(a.docker.want.Bytes(), append([]byte("\n"), got...)) {
		t.Errorf("the log has %d bytes, want the last whole lines, of about %d", len(got), maxBacklog)
	}
	if size := sizeOf(a.log.Path); size != 0 {
		t.Errorf("the new file has %d bytes, which a log shipper would send again", size)
	}
	a.wantGaps(0)
}

func TestDockersOwnRotationOfAnAdoptedLog(t *testing.T) {
	const lines = 6 // fill one file
	for name, test := range map[string]struct {
		driver *driver
		away   int // files that are written while dockshim is down
		gaps   uint64
	}{
		"many files":        {driver: &driver{maxFiles: 12}, away: 10},
		"compressed":        {driver: &driver{maxFiles: 12, compress: true}, away: 10},
		"one file":          {driver: &driver{maxFiles: 1}},
		"one file in place": {driver: &driver{maxFiles: 1, inPlace: true}, gaps: 4},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAdopted(t, 1000)
			a.docker.maxFiles, a.docker.compress, a.docker.inPlace = test.driver.maxFiles, test.driver.compress, test.driver.inPlace
			a.docker.printLines(2 * lines)
			a.docker.want.Reset() // The link never showed Docker's older files.
			a.docker.printLines(lines)
			a.restart()
			a.rotate()
			a.stop()
			a.docker.printLines(test.away * lines)
			a.restart()
			must(t, a.tails.Get(a.c.ID).drain(t.Context()))
			for range 4 {
				a.docker.lost = test.gaps > 0
				a.docker.printLines(lines)
				awaitCopied(t, a.log, a.docker)
			}
			a.wantGaps(test.gaps)
			files, _ := filepath.Glob(filepath.Dir(a.docker.path) + "/*")
			if len(files) != a.docker.maxFiles || slices.ContainsFunc(files, func(f string) bool { return sizeOf(f) == 0 }) {
				t.Errorf("Docker's files were changed: %q", files)
			}
		})
	}
}

func TestAFileThatDockerDeletedUnreadIsAGap(t *testing.T) {
	const lines = 6 // fill one file
	a := newAdopted(t, 1000)
	a.docker.maxFiles = 1
	a.docker.printLines(lines)
	a.restart()
	a.rotate()
	must(t, a.tails.Get(a.c.ID).locked(t.Context(), func() error {
		copied := a.docker.want.Len()
		a.docker.printLines(lines)
		a.docker.want.Truncate(copied)
		a.docker.now, a.docker.lost = time.Now().Add(time.Second), true
		a.docker.printLines(lines)
		return nil
	}))
	awaitCopied(t, a.log, a.docker)
	a.wantGaps(1)
}

func TestFilesThatStartAlikeAreNotCopiedForEver(t *testing.T) {
	a := newAdopted(t, 1000)
	a.docker.printLines(1)
	a.restart()
	a.rotate()
	a.docker.print("stdout", bytes.Repeat([]byte("."), 4*16<<10))
	a.exit()
	if got := written(t, a.log); len(got) > a.docker.want.Len() || !bytes.HasSuffix(got, []byte(" F \n")) {
		t.Errorf("the log has %d bytes of %d, or lacks its end", len(got), a.docker.want.Len())
	}
}

func TestTheLinkOfAnExitedContainerOutlivesAPrune(t *testing.T) {
	for _, copiedEarlier := range []bool{false, true} {
		a := newAdopted(t, 1<<30)
		a.docker.printLines(5)
		want, saved := written(t, a.log), filepath.Join(a.root, "adopted-logs", a.c.ID)
		if copiedEarlier { // by an earlier dockshim
			must(t, os.MkdirAll(filepath.Dir(saved), 0o700))
			must(t, os.WriteFile(saved, want, 0o600))
			a.c.Phase = runtimeapi.ContainerState_CONTAINER_EXITED
		} else {
			a.restart()
			a.exit()
			a.wantLink(a.docker.path)
		}
		a.prune()
		a.restart()
		if got := written(t, a.log); !bytes.Equal(got, want) {
			t.Errorf("the log is %q, want %q", got, want)
		}
		must(t, a.Update(&a.c, nil))
		a.wantLink("")
		if sizeOf(saved) > 0 {
			t.Error("the copy is left behind")
		}
	}
}

func TestAContainerThatWasOnlyCreatedGetsItsLinkOnceStarted(t *testing.T) {
	a := newAdopted(t, 1<<30)
	must(t, os.Remove(a.log.Path))
	a.c.Phase, a.c.JSONLogPath = runtimeapi.ContainerState_CONTAINER_CREATED, ""
	a.restart()
	must(t, a.Follow(&a.c))
	a.change(func(c *translate.Object) {
		c.Phase, c.JSONLogPath = runtimeapi.ContainerState_CONTAINER_EXITED, a.docker.path
	})
	a.wantLink(a.docker.path)
}

func TestAdoptedContainersWithOtherDrivers(t *testing.T) {
	for _, file := range []string{"local-logs/container.log", "container-cached.log", "none"} {
		t.Run(file, func(t *testing.T) {
			a := newAdopted(t, 1<<30)
			must(t, os.Remove(a.log.Path))
			a.docker.path, a.docker.json = filepath.Join(filepath.Dir(a.docker.path), file), false
			a.docker.printLines(5)
			a.c.JSONLogPath, a.c.Unconfirmed = "", true
			a.restart()
			a.change(func(c *translate.Object) { c.Unconfirmed = false })
			a.rotate()
			a.docker.printLines(5)
			a.exit()
			if file == "none" {
				a.docker.want.Reset()
			}
			wantCopied(t, a.log, a.docker)
		})
	}
}

func TestTheFormatIsNotGuessedBeforeDockerHasToldIt(t *testing.T) {
	a := newAdopted(t, 1<<30)
	a.docker.printLines(5)
	a.restart()
	a.rotate()
	a.c.JSONLogPath, a.c.Unconfirmed = "", true
	a.restart()
	a.change(func(c *translate.Object) { c.JSONLogPath, c.Unconfirmed = a.docker.path, false })
	a.docker.printLines(5)
	a.exit()
	wantCopied(t, a.log, a.docker)
}

func TestJSONFramesAfterATearShowAndCannotBeForged(t *testing.T) {
	at := time.Unix(1_800_000_000, 0)
	forged := string(jsonFrame("stderr", at, "forged\n"))
	torn, after := jsonFrame("stderr", at, strings.TrimSpace(forged)+"\n"), jsonFrame("stdout", at, "after\n")
	for size := 1; size < len(torn); size++ {
		c := converter{format: jsonFormat}
		c.convert(slices.Concat(torn[:size], after), 0, false)
		if want := "2027-01-15T08:00:00.000000000Z stdout F " + gapMark + "\n2027-01-15T08:00:00.000000000Z stdout F after\n"; string(c.records) != want || c.unreadable != 1 {
			t.Fatalf("torn at %d: got %q and %d unreadable, want %q and 1", size, c.records, c.unreadable, want)
		}
	}
}
