// Package image owns the node's images: their list, pulls and removals, their verification, the pins, and what is read from inside one.
//
// Docker has other users, who share these images. So the kubelet may collect only those that our own pulls
// brought and that nobody else has used, and an image that a pod could not get again is held against a prune.
//
// The list has a health of its own. One bad image can make Docker fail it, and then only lists fail here.
package image

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/events"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Options are a Store's settings. Most are described by a field of shim.Config.
type Options struct {
	Pause                string
	AnyPauseVersion      bool
	Pinned               []string
	CollectAll           bool
	PreferLocal          bool
	UseDockerLogin       bool
	PullProgressDeadline time.Duration
	Verifiers            Verifiers
	Unverified           []string
	// ObservePull, if set, is told of the start of each pull.
	ObservePull func(registry string) PullMeter
	StateDir    string
	Pods        Pods
}

// Store is safe for concurrent use.
type Store struct {
	options          Options
	engine           *docker.Client
	list             list
	pins, unverified selection
	record           *record
	others           others
	claims           claims
	holds            holds
	locks            calls.Locks // By image id, and by name for the pause image.
	// pullEnds says until when Docker may work on each of the record's pulls. That is zero while a call waits for the pull.
	// A pull of an earlier dockshim is absent at first.
	pullEnds calls.Map[string, time.Time]
	// irremovable holds the ids that a removal would fail for, as of the last reconciliation. Only CollectAll needs it.
	irremovable atomic.Pointer[[]string]
	// Reader looks inside images.
	Reader *Reader
}

// New needs no Docker yet.
func New(engine *docker.Client, options Options) (s *Store, err error) {
	s = &Store{options: options, engine: engine}
	s.list.engine, s.list.dirty, s.list.reconcile = s.engine, make(chan struct{}, 1), s.reconcile
	s.others = others{uses: map[string]string{}, deletions: map[string]time.Time{}, histories: map[string][]string{}, sourceless: map[string]bool{}}
	s.holds.due = make(chan struct{}, 1)
	s.holds.local.Store(new(map[use]bool))
	s.irremovable.Store(new([]string))
	s.Reader = &Reader{engine: engine, store: s}
	if s.pins, err = parsePatterns(append([]string{options.Pause}, options.Pinned...)); err != nil {
		return nil, err
	}
	if s.unverified, err = parsePatterns(options.Unverified); err != nil {
		return nil, err
	} else if s.record, err = openRecord(options.StateDir); err != nil {
		return nil, err
	}
	s.record.begin()
	return s, nil
}

// Run keeps the list current, and the pods' images held, until ctx ends.
func (s *Store) Run(ctx context.Context) error {
	var loops sync.WaitGroup
	loops.Go(func() { s.list.follow(ctx) })
	loops.Go(func() { s.keepHolds(ctx) })
	loops.Wait()
	return nil
}

// Heard takes one of Docker's events as a hint. It never blocks.
func (s *Store) Heard(event events.Message) {
	s.holds.heard(event)
	changesOwner := s.noteOtherUse(event)
	if event.Type == events.ImageEventType && event.Action != events.ActionPull { // Our own pulls update the list themselves.
		s.list.heard.Add(1)
	}
	// A pull must not take it for an image that was here before, however slow the next list is.
	if event.Type == events.ImageEventType && event.Action == events.ActionDelete {
		s.list.drop(event.Actor.ID)
	}
	if event.Type == events.ImageEventType || changesOwner {
		calls.Signal(s.list.dirty)
	}
}

// Connected says that Docker may be another one now, and that events were missed. It waits a little for a new list.
func (s *Store) Connected() {
	s.Reader.expectLeftovers(leftoverAfterCrash)
	s.list.trusted.Store(false)
	s.list.tryRelist()
	s.holds.invalidate()
}

// List asks Docker only if our copy is in doubt, and fails rather than guess.
func (s *Store) List(ctx context.Context) (_ []*translate.Image, err error) {
	if !s.list.trusted.Load() {
		err = s.list.relist(ctx, false)
	}
	return s.LastKnown(), err
}

// LastKnown is the list, however stale or partial.
func (s *Store) LastKnown() []*translate.Image {
	images, _ := s.list.load()
	return images
}

// Known finds an image in LastKnown by its full id. It returns nil when there is none.
func (s *Store) Known(id string) *translate.Image { return withID(s.LastKnown(), id) }

// called finds an image in LastKnown by a name, an id or a prefix. It returns nil when there is none.
func (s *Store) called(ref string) *translate.Image {
	return first(s.LastKnown(), func(image *translate.Image) bool { return image.IsCalled(ref) })
}

// Find takes a name, an id or a prefix, which came in the named field. Only a full id is answered from
// memory: a tag may have been rebuilt a moment ago, and its event may be late.
func (s *Store) Find(ctx context.Context, field, ref string) (*translate.Image, error) {
	if trusted, known := s.list.trusted.Load(), s.Known(ref); trusted && known != nil {
		return known, nil
	}
	image, err := s.list.refresh(ctx, ref)
	if errdefs.IsNotFound(err) {
		err = notOnNode(field, ref)
	}
	return image, err
}

func notOnNode(field, ref string) error {
	return fmt.Errorf("%s.image: %q is not on this node: %w", field, ref, errdefs.ErrNotFound)
}

// Entry describes an image to the kubelet.
func (s *Store) Entry(image *translate.Image) *runtimeapi.Image {
	return translate.ImageEntry(image, s.Pinned(image))
}

// Pinned reports whether the kubelet must leave an image alone. It asks nothing of Docker.
func (s *Store) Pinned(image *translate.Image) bool {
	isOtherPause := translate.NewestVersion(s.options.Pause, image.Tags) != s.options.Pause
	switch {
	case s.pins.match(image), isOtherPause && slices.Contains(image.Tags, s.Pause()):
		return true
	case s.options.CollectAll: // A removal that fails would fail the kubelet's whole collection.
		return slices.Contains(*s.irremovable.Load(), image.ID) || s.holds.running.Get(image.ID) != ""
	}
	return s.whyNotOurs(image) != ""
}
