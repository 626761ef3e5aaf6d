// Package logcopy copies each container's output from the files of Docker's
// "local" log driver into the CRI log file that the kubelet reads and rotates.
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
// end, the gap is logged and counted. Its older files that we have copied are
// emptied, since the kubelet doesn't count them against the pod.
//
// A silent container holds two descriptors and one watch on a shared inotify
// instance, and no goroutine, buffer or timer.
package logcopy

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/containerd/errdefs"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// Job says where one container's log comes from and where it goes.
type Job struct {
	ID        string
	SourceDir string // DockerRootDir/containers/ID/local-logs, absent until the first start
	Path      string // the CRI log file; empty if none is wanted
}

// Counters are totals since the Copier was made.
type Counters struct {
	Bytes      uint64 // written to CRI log files
	Gaps       uint64 // times that Docker deleted a file before it was known to be copied
	Unreadable uint64 // damaged stretches of Docker's files that were skipped
}

// Copier copies the logs of all containers.
type Copier struct {
	cursors *records.Store[*pb.LogCursor]
	watcher *watcher

	bytes, gaps, unreadable atomic.Uint64

	mu      sync.Mutex
	tails   map[string]*tail
	stopped bool
}

// New returns a Copier that keeps its cursors in stateDir.
func New(stateDir string) (*Copier, error) {
	cursors, err := records.Open[*pb.LogCursor](stateDir)
	if err != nil {
		return nil, err
	}
	w, err := newWatcher()
	if err != nil {
		return nil, err
	}
	return &Copier{cursors: cursors, watcher: w, tails: map[string]*tail{}}, nil
}

// Run copies output as it appears until ctx ends, then saves every cursor.
func (c *Copier) Run(ctx context.Context) error {
	err := c.watcher.run(ctx)

	c.mu.Lock()
	c.stopped = true
	tails := slices.Collect(maps.Values(c.tails))
	c.mu.Unlock()
	for _, t := range tails {
		t.stop()
	}
	return err
}

// Follow creates the CRI log file, and starts or resumes copying into it. Call
// it before a container starts and whenever one is seen running.
func (c *Copier) Follow(job Job) error {
	if job.Path == "" {
		return nil
	}
	t := c.tail(job)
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

// Finish copies the rest of an exited container's log. If that fails or ctx
// ends, it returns at once and the copy is completed later. A log file that was
// deleted stays deleted.
func (c *Copier) Finish(ctx context.Context, job Job) error {
	if job.Path == "" || c.finishedEarlier(job) {
		return nil
	}
	t := c.tail(job)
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
func (c *Copier) finishedEarlier(job Job) bool {
	if c.findTail(job.ID) != nil {
		return false
	}
	r, err := c.cursors.Load(job.ID)
	return err == nil && cursorFrom(r).isFinal(job.SourceDir)
}

// Reopen moves a running container's log to a new file at its path, after the
// kubelet has renamed the old one. On an error there is no new file.
func (c *Copier) Reopen(ctx context.Context, id string) error {
	t := c.findTail(id)
	if t == nil {
		return fmt.Errorf("container %s has no log file to reopen: %w", id, errdefs.ErrFailedPrecondition)
	}
	defer t.wake()
	return await(ctx, func() error { return t.locked(ctx, t.reopen) })
}

// Forget stops copying a container's log and drops its cursor. The CRI log file
// is the kubelet's to delete.
func (c *Copier) Forget(id string) {
	c.mu.Lock()
	t := c.tails[id]
	delete(c.tails, id)
	c.mu.Unlock()
	if t != nil {
		// After `docker rm -f` no exit is seen, but the last lines are in the file that we hold.
		ctx, cancel := context.WithTimeout(context.Background(), retryDelay)
		defer cancel()
		t.exited.Store(true)
		_ = t.drain(ctx)
		t.stop()
	}
	if err := c.cursors.Remove(id); err != nil {
		klog.ErrorS(err, "Cannot remove a log cursor", "container", id)
	}
}

// Prune forgets every container that keep rejects.
func (c *Copier) Prune(keep func(id string) bool) {
	ids, err := c.cursors.IDs()
	if err != nil {
		klog.ErrorS(err, "Cannot list the log cursors")
	}
	c.mu.Lock()
	ids = slices.AppendSeq(ids, maps.Keys(c.tails))
	c.mu.Unlock()
	for _, id := range slices.DeleteFunc(ids, keep) {
		c.Forget(id)
	}
}

// Counters returns the current totals.
func (c *Copier) Counters() Counters {
	return Counters{Bytes: c.bytes.Load(), Gaps: c.gaps.Load(), Unreadable: c.unreadable.Load()}
}

func (c *Copier) findTail(id string) *tail {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.tails[id]
}

// tail returns the job's tail, which is made on first use.
func (c *Copier) tail(job Job) *tail {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.tails[job.ID]
	if t == nil {
		t = &tail{Job: job, copier: c, lock: make(chan struct{}, 1), stopped: c.stopped}
		c.tails[job.ID] = t
	}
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
