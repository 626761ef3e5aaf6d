package container

import (
	"cmp"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/mirror"
	"github.com/dockshim/dockshim/internal/host/blockio"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// Options are what a Store works with.
type Options struct {
	StateDir   string
	Docker     *mirror.Mirror
	Node       func() *node.Node
	Pods       *pod.Store
	Images     *image.Store
	Launchers  map[pb.Launcher]Launcher
	Watcher    pod.Watcher
	Plugins    Plugins           // Nil if NRI is off.
	LogOptions map[string]string // For Docker's log driver.
	Settings   Settings
	// Changed is told of each change, in order for each container. Before is nil for a new container, and after
	// for one that is gone. It must not block.
	Changed func(before, after *Container)
}

// Settings are the operator's choices for new containers.
type Settings struct {
	BlockIO blockio.Classes
	// DeviceOwnership gives a container's devices to the user and group that its pod names.
	DeviceOwnership bool
	// CgroupWritable names the runtimes whose containers may make cgroups below their own.
	CgroupWritable []string
}

// Store holds the node's containers. It is safe for concurrent use.
type Store struct {
	docker     *mirror.Mirror
	node       func() *node.Node
	pods       *pod.Store
	images     *image.Store
	launchers  map[pb.Launcher]Launcher
	watcher    pod.Watcher
	plugins    Plugins
	logOptions map[string]string
	settings   Settings
	changed    func(before, after *Container)

	// updates hold the resources of the containers that were resized or adjusted.
	updates *records.Table[*pb.ResourcesRecord]

	locks    calls.Locks // By id.
	naming   calls.Locks // By Docker name, while a container is created.
	changing calls.Locks // By id, and held only from a change to its publication.

	unfinished calls.Unfinished // By pod id.

	publishing sync.Mutex // Orders the writes to all.
	all        atomic.Pointer[calls.Sorted[*Container]]
}

// Open needs no Docker yet. The Store is empty until Observe is told of Docker's containers.
func Open(o Options) (*Store, error) {
	updates, err := records.OpenTable[*pb.ResourcesRecord](filepath.Join(o.StateDir, "resources"))
	s := &Store{
		docker: o.Docker, node: o.Node, pods: o.Pods, images: o.Images, launchers: o.Launchers, watcher: o.Watcher,
		plugins: cmp.Or[Plugins](o.Plugins, noPlugins{}), logOptions: o.LogOptions, settings: o.Settings, changed: o.Changed, updates: updates,
	}
	s.all.Store(&calls.Sorted[*Container]{})
	return s, err
}

// All lists the containers as last known, even while Docker is out of touch, and with those that are still being made.
func (s *Store) All() calls.Sorted[*Container] { return *s.all.Load() }

// In does the same for one pod.
func (s *Store) In(podID string) []*Container {
	return s.All().Where(func(c *Container) bool { return c.PodID == podID })
}

// Latest returns a container as it stands now, or as it is given if it is gone.
func (s *Store) Latest(c *Container) *Container { return cmp.Or(s.All().Get(c.ID), c) }

// List is for callers: it has the containers whose ids start with prefix, but none that Create is still making.
// While Docker is out of touch, it returns an error beside those that were last known.
func (s *Store) List(prefix string) ([]*Container, error) {
	outage := s.docker.Outage()
	return s.All().WithPrefix(prefix).Where(func(c *Container) bool {
		return !c.NeverStarted() || !s.unfinished.Has(c.PodID, c.Record.GetCreatedAt())
	}), outage
}

// Find takes an id or a prefix of one.
func (s *Store) Find(prefix string) (*Container, error) {
	matches, err := s.List(prefix)
	if err != nil {
		return nil, err
	}
	return calls.Only(matches, "container", "container_id", prefix)
}

// FindRunning is Find for a container that must be running.
func (s *Store) FindRunning(prefix string) (*Container, error) {
	c, err := s.Find(prefix)
	if err == nil && !c.Running() {
		return nil, fmt.Errorf("container %s is not running: %w", c.ID, errdefs.ErrFailedPrecondition)
	}
	return c, err
}

// FindForExec is FindRunning for a probe or a session, which must not fail just because Docker is out of touch.
func (s *Store) FindForExec(prefix string) (*Container, error) {
	if known, outage := s.List(prefix); outage != nil && len(known) == 1 && known[0].Running() && !known[0].ProcessEnded() {
		return known[0], nil
	}
	return s.FindRunning(prefix)
}

// Damaged says why each unreadable record is so.
func (s *Store) Damaged() map[string]error { return s.updates.Problems() }

// launcher never fails open: the plain one, given what only another could run, refuses.
func (s *Store) launcher(kind pb.Launcher) Launcher {
	return cmp.Or(s.launchers[kind], s.launchers[pb.Launcher_PLAIN])
}
