// Package mirror keeps a copy of Docker's containers and images in memory, so that the kubelet's
// polling never reaches Docker.
//
// Events are hints: one marks an id dirty, and an inspect supplies the truth. Each id has at most
// one inspect under way, so an old answer never overwrites a newer one, and a container that hangs
// delays no other. A relist now and then heals dropped events. Start-up and reconnection are one
// path, and until it ends the mirror says Unavailable rather than guess.
package mirror

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/events"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/state"
	"github.com/dockshim/dockshim/internal/translate"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	reconnectDelay = 250 * time.Millisecond
	// A frozen daemon keeps its sockets open. Together these two notice it within 5 s.
	heartbeat   = 1500 * time.Millisecond
	pingTimeout = 3 * time.Second
	// A list costs Docker more as it grows, so relists are spaced to keep their share of a core even.
	relistFloor        = 10 * time.Second
	relistPerContainer = 400 * time.Millisecond
	relistPerImage     = 5 * time.Second
)

// Observer follows the mirror. For any one id its calls come in order, never two at once.
// Before is nil for an object that is new to the mirror, and after for one that is gone.
type Observer interface {
	// Settle runs before a change is visible, and holds it back until it returns.
	Settle(before, after *translate.Object)
	// Changed runs once a change is visible. It must not block.
	Changed(before, after *translate.Object)
	// Connected runs at each connection, once the snapshot is whole and before it is served.
	Connected(snapshot *Snapshot)
}

// Mirror is safe for concurrent use.
type Mirror struct {
	engine    *docker.Client
	observer  Observer
	lostExits *state.Table[*pb.LostExitRecord]

	snapshot    atomic.Pointer[Snapshot]
	outage      atomic.Pointer[error] // Nil while the snapshot can be trusted.
	confirmedAt atomic.Int64
	resyncs     atomic.Uint64
	tried       chan struct{}

	inspectSlots chan struct{}
	imagesDirty  chan struct{}
	reloaded     chan struct{}

	mu sync.Mutex // Guards what follows, and writes to snapshot. Never held across I/O.
	// queued has a key for each id with a worker, and the pass that it will run next, if any.
	queued map[string]*pass
	// hinted holds the ids that an event will mark in a moment.
	hinted map[string]*time.Timer
	// failed holds the ids whose last inspect failed.
	failed map[string]bool
	// absent holds the containers whose processes are gone, until Docker agrees.
	absent map[string]absence
	// imageWrites counts the changes to images, so that an older answer can tell it was overtaken.
	imageWrites uint64
}

// New returns a mirror that is Unavailable until Run has filled it.
func New(engine *docker.Client, observer Observer, lostExits *state.Table[*pb.LostExitRecord]) *Mirror {
	m := &Mirror{
		engine:       engine,
		observer:     observer,
		lostExits:    lostExits,
		absent:       map[string]absence{},
		reloaded:     make(chan struct{}, 1),
		tried:        make(chan struct{}),
		inspectSlots: make(chan struct{}, inspectConcurrency),
		imagesDirty:  make(chan struct{}, 1),
		queued:       map[string]*pass{},
		hinted:       map[string]*time.Timer{},
		failed:       map[string]bool{},
	}
	m.snapshot.Store(&Snapshot{})
	m.outage.Store(new(fmt.Errorf("connecting to Docker at %s: %w", engine.Endpoint(), errdefs.ErrUnavailable)))
	return m
}

// Snapshot fails with Unavailable while Docker is out of touch.
func (m *Mirror) Snapshot() (*Snapshot, error) {
	if err := m.outage.Load(); err != nil {
		return nil, *err
	}
	return m.snapshot.Load(), nil
}

// LastKnown is the latest snapshot, however stale or partial. It must not answer a list.
func (m *Mirror) LastKnown() *Snapshot { return m.snapshot.Load() }

// Tried is closed once the first attempt to connect has ended, for better or worse.
func (m *Mirror) Tried() <-chan struct{} { return m.tried }

// ConfirmedAt is when Docker last showed that the mirror is in touch, or the zero time.
func (m *Mirror) ConfirmedAt() time.Time {
	if at := m.confirmedAt.Load(); at != 0 {
		return time.Unix(0, at)
	}
	return time.Time{}
}

// Resyncs counts the times that the mirror was rebuilt on a new connection.
func (m *Mirror) Resyncs() uint64 { return m.resyncs.Load() }

// Run keeps the mirror current until ctx ends.
func (m *Mirror) Run(ctx context.Context) error {
	for {
		err := m.follow(ctx)
		if ctx.Err() != nil {
			return nil
		}
		m.report(err)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(reconnectDelay):
		}
	}
}

// follow lasts as long as one connection.
func (m *Mirror) follow(ctx context.Context) error {
	var loops sync.WaitGroup
	defer loops.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	daemon, err := m.engine.Connect(ctx)
	if err != nil {
		return err
	}
	// Subscribing comes before listing, so that no change falls between the two.
	ended, err := m.engine.Watch(ctx, m.hint)
	if err != nil {
		return err
	}
	loops.Go(func() { cancel(<-ended) })
	if err := errors.Join(m.RelistImages(ctx), m.resync(ctx)); err != nil {
		return err
	}
	_ = m.lostExits.RemoveIf(func(id string) bool { return m.snapshot.Load().Object(id) == nil }) // They do no harm.
	m.observer.Connected(m.snapshot.Load())
	m.resyncs.Add(1)
	klog.InfoS("Connected to Docker", "version", daemon.Version, "api", daemon.APIVersion,
		"storage", daemon.StorageDriver, "cgroupDriver", daemon.CgroupDriver)
	m.report(context.Cause(ctx))

	loops.Go(func() { m.relistContainersLoop(ctx) })
	loops.Go(func() { m.relistImagesLoop(ctx) })
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-m.reloaded:
			// A reload can add runtimes, and change the default one.
			if _, err := m.engine.Connect(ctx); err != nil {
				return err
			}
		case <-time.After(heartbeat):
		}
		pingCtx, cancel := context.WithTimeout(ctx, pingTimeout)
		m.report(m.engine.Ping(pingCtx))
		cancel()
		m.retryFailed()
		m.markEnded()
		m.lostExits.Flush()
	}
}

func (m *Mirror) hint(event events.Message) {
	if event.Type == events.DaemonEventType {
		select {
		case m.reloaded <- struct{}{}:
		default:
		}
	} else if event.Type == events.ImageEventType {
		m.markImages()
	} else if _, inPod := event.Actor.Attributes[translate.TypeLabel]; inPod || m.snapshot.Load().Object(event.Actor.ID) != nil {
		m.markSoon(event.Actor.ID)
	}
}

// report records whether Docker is in touch, and logs the start of each outage. Only Run calls it.
func (m *Mirror) report(err error) {
	first := false
	select {
	case <-m.tried:
	default:
		first = true
		defer close(m.tried)
	}
	if err == nil {
		m.confirmedAt.Store(time.Now().UnixNano())
		m.outage.Store(nil)
		return
	}
	// The cause is only quoted: its own kind would hide that this is an outage.
	cause := strings.TrimSuffix(err.Error(), ": "+errdefs.ErrUnavailable.Error())
	outage := fmt.Errorf("out of touch with Docker: %s: %w", cause, errdefs.ErrUnavailable)
	if m.outage.Swap(&outage) == nil || first {
		klog.ErrorS(err, "Waiting for Docker", "endpoint", m.engine.Endpoint())
	}
}

// publish swaps in a changed copy of the snapshot.
func (m *Mirror) publish(change func(*Snapshot)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := *m.snapshot.Load()
	change(&next)
	m.snapshot.Store(&next)
}
