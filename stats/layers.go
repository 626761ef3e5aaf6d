package stats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/sys/mountinfo"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
)

// A LayerStore is the runtime's side of writable layers. Only Dir is called on
// the request path; the rest are called one at a time, by [Collector.Run].
type LayerStore interface {
	// Dir returns a folder on the disk that holds the layers, or "" if that is not known yet.
	Dir() string
	// Size asks the runtime for the bytes in a layer whose folder is unknown.
	Size(ctx context.Context, id string) (uint64, error)
	// Load returns what Save was last given for a container, or the zero value.
	Load(id string) SavedLayer
	// Save keeps a record across restarts. The zero value deletes it.
	Save(id string, layer SavedLayer) error
}

// SavedLayer is what cannot be learnt again, or not cheaply, once a container has exited.
type SavedLayer struct {
	Dir           string
	FinishedAt    time.Time // the exit after which it was measured, or zero
	Bytes, Inodes uint64
}

// The pace of the worker. A young container is measured often, at about 0, 2,
// 4, 8 and 16 seconds, and an older one once a period.
const (
	firstPeriod   = 2 * time.Second
	walkPeriod    = 10 * time.Second
	askPeriod     = time.Minute // for a layer that only the runtime can measure, and after a failure
	longestPeriod = 5 * time.Minute
	// Repeated measurements take at most one part in repeatShare of the time,
	// and those for a start or an exit one part in two.
	repeatShare = 20
	longestRest = 30 * time.Second
	// Work is gathered into ticks, as a wake-up costs more than a small walk.
	tick = time.Second
)

type layerUsage struct {
	at            int64 // 0 until measured
	bytes, inodes uint64
}

// layer is one container's writable layer.
type layer struct {
	id       string
	measured atomic.Pointer[layerUsage]

	// Guarded by the worker's mutex.
	run     Run
	removed bool
	version int // counts changes, so that a measurement overtaken by one is not scheduled again
	due     time.Time
	queued  bool

	// Used by the worker's goroutine alone.
	saved  SavedLayer
	loaded bool
}

func (l *layer) usage() layerUsage {
	if l == nil || l.measured.Load() == nil {
		return layerUsage{}
	}
	return *l.measured.Load()
}

// layerWorker measures one layer at a time: soon after a start, periodically
// while the container runs, and once after its exit.
type layerWorker struct {
	store LayerStore
	wake  chan struct{}

	mu    sync.Mutex
	queue []*layer // the next is last
}

// hurry puts a container that has started, exited or been removed ahead of all repeats.
// It is the worker that deletes a layer's record, so that no save can come after that.
func (w *layerWorker) hurry(l *layer, run Run, removed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l.version++
	if l.queued {
		w.queue = slices.DeleteFunc(w.queue, func(other *layer) bool { return other == l })
	}
	l.run, l.removed = run, removed
	w.enqueue(l, time.Time{})
	calls.Signal(w.wake)
}

// enqueue orders layers by when they are due. Among starts and exits, which have no due time, the latest run
// goes first, so that a backlog of old containers delays no new one.
func (w *layerWorker) enqueue(l *layer, due time.Time) {
	l.due, l.queued = due, true
	i, _ := slices.BinarySearchFunc(w.queue, l, func(a, b *layer) int {
		return cmp.Or(b.due.Compare(a.due), a.run.StartedAt.Compare(b.run.StartedAt))
	})
	w.queue = slices.Insert(w.queue, i, l)
}

// layerJob is a layer as it was when it left the queue.
type layerJob struct {
	*layer
	Run
	taken        int // the layer's version
	gone, urgent bool
}

func (w *layerWorker) run(ctx context.Context) {
	var urgentAfter, repeatAfter time.Time // the rest that past work has earned
	for ctx.Err() == nil {
		job, wait := w.next(urgentAfter, repeatAfter)
		if job == nil {
			select {
			case <-ctx.Done():
			case <-w.wake:
			case <-time.After(wait):
			}
			continue
		}
		began := time.Now()
		period := w.measure(ctx, job)
		cost := time.Since(began)
		if job.urgent {
			urgentAfter = rest(urgentAfter, began, cost+min(cost, tick))
		} else {
			repeatAfter = rest(repeatAfter, began, cost+min(cost*(repeatShare-1), longestRest))
		}
		if period > 0 {
			w.again(job, min(max(period, cost*repeatShare), longestPeriod))
		}
	}
}

// rest moves the time at which work may go on. Up to a tick of unused time is
// credited, which lets cheap layers be measured in one burst.
func rest(after, began time.Time, d time.Duration) time.Time {
	if floor := began.Add(-tick); after.Before(floor) {
		after = floor
	}
	return after.Add(d)
}

// next returns the layer to measure now, or how long to wait for one.
func (w *layerWorker) next(urgentAfter, repeatAfter time.Time) (*layerJob, time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 {
		return nil, time.Hour
	}
	last := len(w.queue) - 1
	l := w.queue[last]
	wait := time.Until(urgentAfter)
	if !l.due.IsZero() {
		wait = max(time.Until(l.due), time.Until(repeatAfter))
	}
	if wait > 0 {
		return nil, wait
	}
	w.queue, l.queued = slices.Delete(w.queue, last, last+1), false
	return &layerJob{l, l.run, l.version, l.removed, l.due.IsZero()}, 0
}

func (w *layerWorker) again(job *layerJob, period time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if job.version == job.taken {
		due := time.Now().Add(period)
		w.enqueue(job.layer, due.Add(-time.Duration(due.Nanosecond()))) // on a tick, and still monotonic
	}
}

// measure updates a layer's usage, and returns when to do so again: 0 for never.
func (w *layerWorker) measure(ctx context.Context, job *layerJob) time.Duration {
	if !job.loaded {
		job.saved, job.loaded = w.store.Load(job.id), true
	}
	saved := job.saved
	if job.gone {
		w.save(job.layer, SavedLayer{})
		return 0
	}
	if !job.FinishedAt.IsZero() && job.FinishedAt.Equal(saved.FinishedAt) {
		job.measured.Store(&layerUsage{time.Now().UnixNano(), saved.Bytes, saved.Inodes})
		return 0
	}
	dir := job.LayerDir
	if dir == "" {
		// Only the mount names this folder, and the mount ends with the container.
		if saved.Dir == "" && job.Running {
			saved.Dir = upperDir(job.PID)
			w.save(job.layer, saved)
		}
		dir = saved.Dir
	}
	usage, err := w.size(ctx, job.id, dir)
	if errdefs.IsNotFound(err) || ctx.Err() != nil {
		return 0
	} else if err != nil {
		klog.ErrorS(err, "Cannot measure a writable layer", "container", job.id)
		return askPeriod
	}
	now := time.Now()
	usage.at = now.UnixNano()
	job.measured.Store(&usage)
	switch age := now.Sub(job.StartedAt); {
	case !job.Running:
		w.save(job.layer, SavedLayer{saved.Dir, job.FinishedAt, usage.bytes, usage.inodes})
		return 0
	case usage.inodes == 0:
		return min(max(age*3, walkPeriod), askPeriod)
	default:
		return min(max(age, firstPeriod), walkPeriod)
	}
}

func (w *layerWorker) size(ctx context.Context, id, dir string) (layerUsage, error) {
	if dir != "" {
		if usage, err := diskUsage(ctx, dir); !errors.Is(err, fs.ErrNotExist) {
			return usage, err
		}
	}
	bytes, err := w.store.Size(ctx, id)
	return layerUsage{bytes: bytes}, err
}

func (w *layerWorker) save(l *layer, saved SavedLayer) {
	if saved == l.saved {
		return
	}
	l.saved = saved
	if err := w.store.Save(l.id, saved); err != nil {
		klog.ErrorS(err, "Cannot save a writable layer's record", "container", l.id)
	}
}

// upperDir returns the upper folder of the overlay that is a process's root, or "".
func upperDir(pid int) string {
	f, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", pid))
	if err != nil {
		return ""
	}
	defer func() { _ = f.Close() }()
	// A process that shares our root is no container: its PID was reused, or
	// it is the monitor of a virtual machine.
	ours, errOurs := os.Stat("/")
	theirs, errTheirs := os.Stat(fmt.Sprintf("/proc/%d/root", pid))
	if errOurs != nil || errTheirs != nil || os.SameFile(ours, theirs) {
		return ""
	}
	roots, _ := mountinfo.GetMountsFromReader(f, mountinfo.SingleEntryFilter("/"))
	if len(roots) == 0 || roots[0].FSType != "overlay" {
		return ""
	}
	for option := range strings.SplitSeq(roots[0].VFSOptions, ",") {
		if dir, ok := strings.CutPrefix(option, "upperdir=/"); ok {
			return "/" + dir
		}
	}
	return ""
}
