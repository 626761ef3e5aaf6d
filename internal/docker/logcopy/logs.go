// Package logcopy copies each container's output from Docker's log files into
// the CRI log file that the kubelet reads and rotates. Our containers use the
// "local" driver. For those from cri-dockerd, see link.go.
//
// No line is lost or doubled, whoever rotates and whenever the daemon is
// killed, because of three invariants:
//
//   - Conversion is deterministic: the same frames always give the same bytes.
//   - A cursor pairs a place in Docker's files with a place in the CRI file. It
//     may lag: resuming converts again from there, and leaves out what the CRI
//     file already holds.
//   - The cursor is saved before the first byte is read from a new Docker file
//     or written to a new CRI file. If the state folder cannot take it, it is
//     saved on the CRI file: see mark.go.
//
// Docker never waits for us. If it deletes a file that we have not read to its
// end, the gap is marked and counted. Its older files that we have copied are
// emptied, since the kubelet doesn't count them against the pod.
//
// A silent container holds two descriptors and one watch on a shared inotify
// instance, and no goroutine, buffer or timer.
package logcopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// exitTimeout is how long an exit is held back for its log. The copy goes on after that.
const exitTimeout = 1500 * time.Millisecond

// Job says where one container's log comes from and where it goes.
type Job struct {
	ID      string
	Source  string // the file that Docker writes to, absent until the first start
	Path    string // the CRI log file; empty if none is wanted
	Adopted bool   // Docker's files are kept and rotated by the node's settings, not ours
	format  format
}

// Counters are totals since the Logs was made.
type Counters struct {
	Bytes      uint64 // written to CRI log files
	Gaps       uint64 // times that Docker deleted a file before it was known to be copied
	Unreadable uint64 // damaged stretches of Docker's files that were skipped
}

// Logs keeps a file at the log path of each container.
type Logs struct {
	dockerRoot func() string
	copies     string // the folder for the ends of adopted containers' logs
	cursors    *records.Store[*pb.LogCursor]
	watcher    *watcher

	bytes, gaps, unreadable atomic.Uint64

	tails   calls.Map[string, *tail]
	stopped atomic.Bool
}

// New takes dockshim's state folder, and a function that tells Docker's root folder once Docker is connected.
func New(stateDir string, dockerRoot func() string) (*Logs, error) {
	cursors, err := records.Open[*pb.LogCursor](filepath.Join(stateDir, "logs"))
	if err != nil {
		return nil, err
	}
	w, err := newWatcher()
	if err != nil {
		return nil, err
	}
	return &Logs{dockerRoot: dockerRoot, copies: filepath.Join(stateDir, "adopted-logs"), cursors: cursors, watcher: w}, nil
}

// Run copies output as it appears until ctx ends, then saves every cursor.
func (l *Logs) Run(ctx context.Context) error {
	err := l.watcher.run(ctx)

	l.stopped.Store(true) // first, so that a tail that the list lacks is made stopped
	for _, t := range l.tails.Values() {
		t.stop()
	}
	return err
}

// Follow makes sure that a container's log file exists, and that its output gets there. Call it before a start.
func (l *Logs) Follow(c *translate.Object) error {
	job := l.job(c)
	if findLink(job) != "" {
		return nil
	}
	return l.follow(job)
}

// Update must be told of each change to a container before it shows: the kubelet stops reading when it sees an exit.
// Before is nil for a container that is new to us, and after for one that is gone.
func (l *Logs) Update(before, after *translate.Object) error {
	job := l.job(cmp.Or(after, before))
	if before != nil && before.NeverStarted() && after != nil && after.JSONLogPath != "" {
		_ = os.Symlink(job.Source, job.Path) // As cri-dockerd would have. Without it, the log is copied.
	}
	switch link := findLink(job); {
	case after == nil:
		l.forget(job.ID)
		return errors.Join(os.RemoveAll(link), os.RemoveAll(filepath.Join(l.copies, job.ID)))
	case link != "":
		return l.updateLink(link, after)
	case after.Running():
		return l.follow(job)
	case after.Exited():
		ctx, cancel := context.WithTimeout(context.Background(), exitTimeout)
		defer cancel()
		return l.finish(ctx, job)
	}
	return nil
}

// Reopen moves a running container's log to a new file at its path, after the
// kubelet has renamed the old one. On an error there is no new file.
func (l *Logs) Reopen(ctx context.Context, c *translate.Object) error {
	job := l.job(c)
	if findLink(job) != "" {
		l.tail(job)
	}
	return l.reopen(ctx, c.ID)
}

func (l *Logs) job(c *translate.Object) Job {
	dir := filepath.Join(l.dockerRoot(), "containers", c.ID)
	job := Job{ID: c.ID, Source: filepath.Join(dir, "local-logs", "container.log"), Path: c.Container.GetLogPath(), Adopted: c.Adopted, format: localFormat}
	// A driver that sends the log elsewhere leaves a copy in the format of "local", for `docker logs`.
	switch cache := filepath.Join(dir, "container-cached.log"); {
	case !c.Adopted:
	case c.Unconfirmed || c.NeverStarted() || !filepath.IsAbs(job.Path):
		job.Path = "" // Docker has yet to tell its driver, or it has no log path.
	case c.JSONLogPath != "":
		job.Source, job.format = c.JSONLogPath, jsonFormat
	case len(sourceNames(cache)) > 0:
		job.Source = cache
	}
	return job
}

// follow creates the CRI log file, and starts or resumes copying into it. Call
// it before a container starts and whenever one is seen running.
func (l *Logs) follow(job Job) error {
	if job.Path == "" {
		return nil
	}
	t := l.tail(job)
	if t.following.Load() {
		return nil
	}
	defer t.wake() // after an error too: the disk may get room
	return t.locked(context.Background(), func() error {
		t.exited.Store(false)
		if err := os.MkdirAll(filepath.Dir(job.Path), 0o755); err != nil {
			return err
		}
		if err := t.resume(true); err != nil {
			return err
		}
		t.following.Store(true)
		return nil
	})
}

// finish copies the rest of an exited container's log. If that fails or ctx
// ends, it returns at once and the copy is completed later. A log file that was
// deleted stays deleted.
func (l *Logs) finish(ctx context.Context, job Job) error {
	if job.Path == "" || l.finishedEarlier(job) {
		return nil
	}
	t := l.tail(job)
	t.following.Store(false)
	t.exited.Store(true)
	return await(ctx, func() error {
		err := t.drain(ctx)
		if err != nil {
			t.wake()
		}
		return err
	})
}

// finishedEarlier reports whether an earlier daemon left nothing to copy. A
// restart asks this of every exited container, so it makes no tail. Marks need no
// look: one that is newer than this cursor could only be at the same end.
func (l *Logs) finishedEarlier(job Job) bool {
	if l.tails.Get(job.ID) != nil {
		return false
	}
	r, err := l.cursors.Load(job.ID)
	return err == nil && cursorFrom(r).isFinal(job.Source)
}

func (l *Logs) reopen(ctx context.Context, id string) error {
	t := l.tails.Get(id)
	if t == nil {
		return fmt.Errorf("container %s has no log file to reopen: %w", id, errdefs.ErrFailedPrecondition)
	}
	defer t.wake()
	return await(ctx, func() error { return t.locked(ctx, t.reopen) })
}

// forget stops copying a container's log and drops its cursor. The CRI log file
// is the kubelet's to delete.
func (l *Logs) forget(id string) {
	var t *tail
	l.tails.Change(func(tails map[string]*tail) {
		t = tails[id]
		delete(tails, id)
	})
	if t != nil {
		// After `docker rm -f` no exit is seen, but the last lines are in the file that we hold.
		ctx, cancel := context.WithTimeout(context.Background(), retryDelay)
		defer cancel()
		t.exited.Store(true)
		_ = t.drain(ctx)
		t.stop()
	}
	if err := l.cursors.Remove(id); err != nil {
		klog.ErrorS(err, "Cannot remove a log cursor", "container", id)
	}
}

// Prune forgets every container that keep rejects.
func (l *Logs) Prune(keep func(id string) bool) {
	ids, err := l.cursors.IDs()
	if err != nil {
		klog.ErrorS(err, "Cannot list the log cursors")
	}
	ids = slices.AppendSeq(ids, maps.Keys(l.tails.Clone()))
	for _, id := range slices.DeleteFunc(ids, keep) {
		l.forget(id)
	}
}

// Knows reports whether a container's log has ever been copied.
func (l *Logs) Knows(id string) bool {
	_, err := l.cursors.Load(id)
	return l.tails.Get(id) != nil || err == nil
}

// Counters returns the current totals.
func (l *Logs) Counters() Counters {
	return Counters{Bytes: l.bytes.Load(), Gaps: l.gaps.Load(), Unreadable: l.unreadable.Load()}
}

// tail returns the job's tail, which is made on first use.
func (l *Logs) tail(job Job) (t *tail) {
	l.tails.Change(func(tails map[string]*tail) {
		if tails[job.ID] == nil {
			tails[job.ID] = &tail{Job: job, logs: l, lock: make(chan struct{}, 1), stopped: l.stopped.Load()}
		}
		t = tails[job.ID]
	})
	return t
}

// await runs f but returns when ctx ends, since file I/O cannot be interrupted.
func await(ctx context.Context, f func() error) error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
