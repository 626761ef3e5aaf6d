package logcopy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/containerd/errdefs"
)

func start(t testing.TB, stateDir string) (c *Logs, stop func()) {
	c, err := New(stateDir, nil)
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- c.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		must(t, <-done)
	})
	t.Cleanup(stop)
	return c, stop
}

func awaitCopied(t testing.TB, job Job, d *driver) {
	t.Helper()
	eventually(t, "the log is copied", func() bool { return len(written(t, job)) >= d.want.Len() })
	wantCopied(t, job, d)
}

func descriptors(t *testing.T, containing string) (n int) {
	links, err := filepath.Glob("/proc/self/fd/*")
	must(t, err)
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.Contains(target, containing) {
			n++
		}
	}
	return n
}

func TestAContainersLifeAcrossRestarts(t *testing.T) {
	job, docker := newJob(t, "c", 100<<10)
	stateDir := t.TempDir()
	c, stop := start(t, stateDir)
	must(t, c.follow(job))
	if _, err := os.Stat(job.Path); err != nil {
		t.Fatalf("after Follow: %v", err)
	}
	for i := range 10 {
		docker.printLines(500)
		must(t, os.Rename(job.Path, fmt.Sprint(job.Path, ".", i)))
		must(t, c.reopen(t.Context(), job.ID))
		docker.printLines(500)
		awaitCopied(t, job, docker)
	}

	stop()
	docker.printLines(1000)
	c, _ = start(t, stateDir)
	must(t, c.follow(job))
	awaitCopied(t, job, docker)

	docker.log("stdout", []byte("no newline"), 1, false)
	must(t, c.finish(t.Context(), job))
	wantCopied(t, job, docker)
	if err := c.reopen(t.Context(), job.ID); !errdefs.IsFailedPrecondition(err) {
		t.Errorf("Reopen after the exit: %v", err)
	}

	docker.printLines(5) // docker start, and an exit before it was seen running
	must(t, c.finish(t.Context(), job))
	wantCopied(t, job, docker)

	must(t, c.follow(job)) // docker restart
	docker.printLines(5)
	awaitCopied(t, job, docker)

	must(t, c.tail(job).locked(t.Context(), func() error { // docker rm -f
		docker.printLines(5)
		return os.RemoveAll(filepath.Dir(job.Source))
	}))
	c.Prune(func(string) bool { return false })
	wantCopied(t, job, docker)
	if left, _ := os.ReadDir(stateDir + "/logs"); len(left) > 0 || descriptors(t, t.Name()) > 0 {
		t.Errorf("left behind: cursors %v, %d descriptors", left, descriptors(t, t.Name()))
	}
}

func TestFinishNeverRecreatesADeletedLog(t *testing.T) {
	job, docker := newJob(t, "c", 1<<20)
	stateDir := t.TempDir()
	c, stop := start(t, stateDir)
	must(t, c.follow(job))
	docker.printLines(5)
	must(t, c.finish(t.Context(), job))
	stop()
	must(t, os.Remove(job.Path))

	for _, dir := range []string{stateDir, t.TempDir()} { // with its cursor and without
		c, _ = start(t, dir)
		must(t, c.finish(t.Context(), job))
		if _, err := os.Stat(job.Path); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("the log is back: %v", err)
		}
	}
}

func TestSilentContainersShareOneInotifyInstanceAndHoldNoGoroutine(t *testing.T) {
	c, _ := start(t, t.TempDir())
	goroutines := runtime.NumGoroutine()
	var job Job
	var docker *driver
	for i := range 1000 {
		job, docker = newJob(t, fmt.Sprint(i), 1<<20)
		must(t, c.follow(job))
		docker.printLines(1)
	}
	eventually(t, "all are copied and idle", func() bool {
		return c.Counters().Bytes == uint64(1000*docker.want.Len()) && runtime.NumGoroutine() <= goroutines
	})
	if n := descriptors(t, "anon_inode:inotify"); n != 1 {
		t.Errorf("%d inotify instances, want 1", n)
	}
	docker.printLines(1)
	awaitCopied(t, job, docker)
}

func TestAFullDiskIsReportedAndTheCopyFinishedLater(t *testing.T) {
	r := newRig(t, 1<<20)
	r.docker.printLines(100)
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	must(t, err)
	r.output.close()
	r.output.file = full
	if err := r.logs.finish(t.Context(), r.Job); !errors.Is(err, syscall.ENOSPC) || !errdefs.IsResourceExhausted(err) {
		t.Errorf("Finish: %v", err)
	}
	awaitCopied(t, r.Job, r.docker)
	r.stop()
}

func TestFinishReturnsWhenItsContextEndsAndCompletesLater(t *testing.T) {
	job, docker := newJob(t, "c", 1<<20)
	c, _ := start(t, t.TempDir())
	must(t, c.follow(job))
	ctx, cancel := context.WithCancel(t.Context())
	must(t, c.tail(job).locked(t.Context(), func() error { // as if the disk hung
		docker.log("stdout", []byte("last words"), 1, false)
		cancel()
		if err := c.finish(ctx, job); !errors.Is(err, context.Canceled) {
			t.Errorf("Finish: %v", err)
		}
		return nil
	}))
	awaitCopied(t, job, docker)
	eventually(t, "the files are closed", func() bool { return descriptors(t, t.Name()) == 0 })
}

func TestALinkAtTheLogPathIsNotFollowed(t *testing.T) {
	job, docker := newJob(t, "c", 1<<20)
	docker.printLines(1)
	target := filepath.Join(t.TempDir(), "precious")
	must(t, os.WriteFile(target, []byte("kept"), 0o600))
	must(t, os.MkdirAll(filepath.Dir(job.Path), 0o755))
	must(t, os.Symlink(target, job.Path))
	c, _ := start(t, t.TempDir())
	if c.follow(job) == nil || c.finish(t.Context(), job) == nil || !bytes.Equal(written(t, job), []byte("kept")) {
		t.Errorf("the link was followed: its target holds %q", written(t, job))
	}
}

func TestDriverOptions(t *testing.T) {
	got, err := DriverOptions(50_000_000)
	if want := "map[compress:false max-file:5 max-size:10000000]"; err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %v, %v; want %s", got, err, want)
	}
	if _, err := DriverOptions(1000); !errdefs.IsInvalidArgument(err) {
		t.Errorf("a tiny size: %v", err)
	}
}

// BenchmarkCopy copies 100-byte lines from file to file.
func BenchmarkCopy(b *testing.B) {
	const lines = 10_000
	job, docker := newJob(b, "c", 8<<20)
	docker.printLines(lines)
	c, _ := start(b, b.TempDir())
	b.SetBytes(lines * 100)
	for b.Loop() {
		must(b, c.follow(job))
		must(b, c.finish(b.Context(), job))
		c.forget(job.ID)
		must(b, os.Remove(job.Path))
	}
}

// BenchmarkFinishedAtRestart is the start-up cost of one container that exited long ago.
func BenchmarkFinishedAtRestart(b *testing.B) {
	job, docker := newJob(b, "c", 1<<20)
	docker.printLines(10)
	c, _ := start(b, b.TempDir())
	must(b, c.follow(job))
	must(b, c.finish(b.Context(), job))
	for b.Loop() {
		c.tails.Delete(job.ID)
		must(b, c.finish(b.Context(), job))
	}
}
