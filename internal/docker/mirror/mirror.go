// Package mirror keeps a copy of Docker's containers in memory, so that the kubelet's polling never reaches Docker.
//
// Events are hints: one marks an id dirty, and an inspect supplies the truth. Each id has at most
// one inspect under way, and a container that hangs delays no other. A relist now and then heals dropped
// events. Until a connection has caught up with Docker, the mirror says Unavailable rather than guess.
// A container that has run stays until the kubelet removes it, even if Docker loses it.
package mirror

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/events"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	reconnectDelay = 250 * time.Millisecond
	// A frozen daemon keeps its sockets open. Together these two notice it within 5 s.
	heartbeat   = 1500 * time.Millisecond
	pingTimeout = 3 * time.Second
)

// Snapshot is Docker's containers at one moment.
type Snapshot = calls.Sorted[*translate.Object]

// Options are what a Mirror works with.
type Options struct {
	Engine   *docker.Client
	StateDir string
	Statuses control.Statuses
	Unmarked translate.Unmarked
	// Changed is told of each change, in order for each id, and holds it back until it returns.
	// Before is nil for a container that is new to the mirror, and after for one that is gone.
	Changed func(before, after *translate.Object)
	// Connected runs at each connection, once the snapshot is whole and before it is served.
	Connected func()
	// Heard gets each of Docker's events, whoever's container or image it is about. It must not block.
	Heard func(events.Message)
}

// Mirror is safe for concurrent use.
type Mirror struct {
	engine    *docker.Client
	statuses  control.Statuses
	unmarked  translate.Unmarked
	changed   func(before, after *translate.Object)
	connected func()
	heard     func(events.Message)

	queue   queue
	exits   exits
	records recordTable
	stops   stops
	ooms    calls.Map[string, int64] // When Docker last told of an OOM kill in a container, by id.
	cache   *records.Store[*pb.CacheRecord]

	showing          calls.Locks // By id, from reading a status until the result is published.
	publishing       sync.Mutex  // Orders the writes to snapshot.
	snapshot, cached atomic.Pointer[Snapshot]
	published        atomic.Pointer[chan struct{}] // Each is closed at the next change to snapshot.
	outage           atomic.Pointer[error]         // Nil while the snapshot can be trusted.
	confirmedAt      atomic.Int64
	resyncs          atomic.Uint64

	tried, restored        chan struct{} // Each is closed once.
	inspectSlots, reloaded chan struct{}
}

// Open returns a mirror that is Unavailable until Run has filled it.
func Open(options Options) (m *Mirror, err error) {
	m = &Mirror{
		engine: options.Engine, statuses: options.Statuses, unmarked: options.Unmarked, changed: options.Changed, connected: options.Connected, heard: options.Heard,
		tried: make(chan struct{}), restored: make(chan struct{}),
		inspectSlots: make(chan struct{}, inspectConcurrency), reloaded: make(chan struct{}, 1),
	}
	m.queue = queue{update: m.update, queued: map[string]*pass{}, hinted: map[string]*time.Timer{}}
	m.exits = exits{engine: m.engine}
	m.snapshot.Store(&Snapshot{})
	m.cached.Store(m.snapshot.Load())
	m.published.Store(new(make(chan struct{})))
	m.outage.Store(new(fmt.Errorf("connecting to Docker at %s: %w", m.engine.Endpoint(), errdefs.ErrUnavailable)))
	if m.records.table, err = records.OpenTable[*pb.ContainerRecord](filepath.Join(options.StateDir, "containers")); err != nil {
		return nil, err
	}
	if m.exits.lost, err = records.OpenTable[*pb.LostExitRecord](filepath.Join(options.StateDir, "exits")); err != nil {
		return nil, err
	}
	m.cache, err = records.Open[*pb.CacheRecord](filepath.Join(options.StateDir, "cache"))
	return m, err
}

// Outage says why Docker is out of touch, if it is. The error's kind is Unavailable.
func (m *Mirror) Outage() error {
	if err := m.outage.Load(); err != nil {
		return *err
	}
	return nil
}

// LastKnown is the latest snapshot, however stale or partial. It must not answer a list.
func (m *Mirror) LastKnown() Snapshot { return *m.snapshot.Load() }

// Lacks reports whether LastKnown has no such container.
func (m *Mirror) Lacks(id string) bool { return m.LastKnown().Get(id) == nil }

// Tried is closed once the first attempt to connect has ended, for better or worse.
func (m *Mirror) Tried() <-chan struct{} { return m.tried }

// Contact returns when Docker last answered, or the zero time, and how often the mirror was rebuilt on a new connection.
func (m *Mirror) Contact() (last time.Time, resyncs uint64) {
	return translate.Time(m.confirmedAt.Load()), m.resyncs.Load()
}

// Run keeps the mirror current until ctx ends.
func (m *Mirror) Run(ctx context.Context) error {
	defer m.saveCache()
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { m.followMonitors(ctx) })
	for err := m.follow(ctx); ctx.Err() == nil; err = m.follow(ctx) {
		m.report(err)
		calls.Sleep(ctx, reconnectDelay)
	}
	return nil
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
	restored, err := m.resync(ctx)
	if err != nil {
		return err
	}
	_ = m.exits.lost.RemoveIf(m.Lacks) // They do no harm, and the next connection tries again.
	m.connected()
	m.resyncs.Add(1)
	klog.InfoS("Connected to Docker", "version", daemon.Version, "api", daemon.APIVersion,
		"storage", daemon.StorageDriver, "cgroupDriver", daemon.CgroupDriver)
	m.report(context.Cause(ctx))
	loops.Go(func() { m.confirm(ctx, restored) })
	loops.Go(func() { m.relistLoop(ctx) })
	return m.beat(ctx)
}

// beat watches the daemon, and the processes of its containers, until the connection ends.
func (m *Mirror) beat(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-m.reloaded: // A reload can add runtimes, and change the default one.
			if _, err := m.engine.Connect(ctx); err != nil {
				return err
			}
		case <-time.After(heartbeat):
		}
		pingCtx, cancel := context.WithTimeout(ctx, pingTimeout)
		m.report(m.engine.Ping(pingCtx))
		cancel()
		m.queue.retryFailed()
		m.exits.lost.Flush()
		m.records.table.Flush()
		for _, o := range m.LastKnown() {
			if o.Monitored && o.Running() {
				m.checkMonitor(o)
			} else if m.exits.processGone(o) { // Asking the kernel costs next to nothing.
				m.queue.mark(o.ID, nil)
			}
		}
	}
}

func (m *Mirror) hint(event events.Message) {
	m.heard(event)
	m.noteOOMKill(event)
	switch _, labelled := event.Actor.Attributes[translate.TypeLabel]; {
	case event.Type == events.DaemonEventType:
		calls.Signal(m.reloaded)
	case m.stops.signalled.Get(event.Actor.ID) != 0: // A stop is waiting for this news.
		m.queue.mark(event.Actor.ID, nil)
	case event.Type == events.ContainerEventType && (labelled || !m.Lacks(event.Actor.ID)):
		m.queue.markSoon(event.Actor.ID)
	}
}

// report records whether Docker is in touch, and logs the start of each outage. Only Run calls it.
func (m *Mirror) report(err error) {
	first := !calls.IsClosed(m.tried)
	if first {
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
	earlier := m.outage.Swap(&outage)
	if earlier == nil || first {
		klog.ErrorS(err, "Waiting for Docker", "endpoint", m.engine.Endpoint())
	}
}
