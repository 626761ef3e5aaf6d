// Package image owns the node's images: their list, pulls and removals, the pins, and what is read from inside one.
//
// The list has a health of its own. One bad image can make Docker fail it, and then only lists fail here.
package image

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/events"
	"github.com/opencontainers/go-digest"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/translate"
)

// listPatience is how long a connection, and with it every pod, waits for the list of images.
const listPatience = 2 * time.Second

// Options are a Store's settings. Each is described by a field of shim.Config.
type Options struct {
	Pause                               string
	AnyPauseVersion                     bool
	Pinned                              []string
	PullProgressDeadline, DockerTimeout time.Duration
}

// Store is safe for concurrent use.
type Store struct {
	options Options
	engine  docker.Images
	list    list
	pinned  map[string]bool // Full names and ids.
	locks   calls.Locks     // By image id, and by name for the pause image.
	// Probes look inside images.
	Probes *Probes
}

// New needs no Docker yet.
func New(engine *docker.Client, options Options) (*Store, error) {
	s := &Store{options: options, engine: engine.Images(), pinned: map[string]bool{}}
	s.list.engine, s.list.dirty = s.engine, make(chan struct{}, 1)
	s.Probes = &Probes{engine: engine, store: s, inUse: map[string]bool{}, accounts: map[string]translate.Accounts{}}
	for _, ref := range append([]string{options.Pause}, options.Pinned...) {
		name, err := translate.FullName(ref)
		if digest.Digest(ref).Validate() == nil {
			name = ref
		} else if err != nil {
			return nil, fmt.Errorf("pinned image %q: %w", ref, err)
		}
		s.pinned[name] = true
	}
	return s, nil
}

// Run keeps the list current until ctx ends.
func (s *Store) Run(ctx context.Context) error {
	s.list.follow(ctx)
	return nil
}

// Heard takes one of Docker's events as a hint. It never blocks.
func (s *Store) Heard(event events.Message) {
	if event.Type == events.ImageEventType {
		calls.Signal(s.list.dirty)
	}
}

// Connected says that Docker may be another one now, and that events were missed. It waits a little for a new list.
func (s *Store) Connected() {
	s.Probes.expectStrays(strayAfterCrash)
	s.list.trust(false)
	listed := make(chan error, 1)
	go func() { listed <- s.list.relist(context.Background(), true) }()
	select {
	case err := <-listed:
		if err != nil {
			calls.Signal(s.list.dirty) // Run will try again, and log the cause.
		}
	case <-time.After(listPatience):
	}
}

// List asks Docker only if our copy is in doubt, and fails rather than guess.
func (s *Store) List(ctx context.Context) ([]*translate.Image, error) {
	images, _, trusted := s.list.load()
	if trusted {
		return images, nil
	}
	err := s.list.relist(ctx, false)
	return s.LastKnown(), err
}

// LastKnown is the list, however stale or partial.
func (s *Store) LastKnown() []*translate.Image {
	images, _, _ := s.list.load()
	return images
}

// Known finds an image in LastKnown by its full id. It returns nil when there is none.
func (s *Store) Known(id string) *translate.Image { return withID(s.LastKnown(), id) }

// Find takes a name, an id or a prefix, which came in the named field. Only a full id is answered from
// memory: a tag may have been rebuilt a moment ago, and its event may be late.
func (s *Store) Find(ctx context.Context, field, ref string) (*translate.Image, error) {
	if images, _, trusted := s.list.load(); trusted && withID(images, ref) != nil {
		return withID(images, ref), nil
	}
	image, err := s.list.refresh(ctx, ref)
	if errdefs.IsNotFound(err) {
		err = fmt.Errorf("%s.image: %q is not on this node: %w", field, ref, errdefs.ErrNotFound)
	}
	return image, err
}

// Entry describes an image to the kubelet.
func (s *Store) Entry(image *translate.Image) *runtimeapi.Image {
	entry := translate.ImageEntry(image, s.pinned)
	if isOtherPause := translate.NewestVersion(s.options.Pause, image.Tags) != s.options.Pause; isOtherPause && !entry.Pinned {
		entry.Pinned = slices.Contains(image.Tags, s.Pause())
	}
	return entry
}

// Pull returns once the list shows the image.
func (s *Store) Pull(ctx context.Context, ref string, auth *runtimeapi.AuthConfig) (*translate.Image, error) {
	name, err := translate.FullName(ref)
	if err != nil {
		return nil, fmt.Errorf("image.image: %w: %w", err, errdefs.ErrInvalidArgument)
	}
	login, err := translate.RegistryAuth(auth)
	if err != nil {
		return nil, err
	}
	if err := s.engine.Pull(ctx, name, login, s.options.PullProgressDeadline); err != nil {
		return nil, err
	}
	return s.list.refresh(ctx, name)
}

// Remove removes an image with all its tags.
func (s *Store) Remove(ctx context.Context, id string) error {
	// While one removal is under way, Docker may tell a second that the image is gone, yet still show it.
	return s.locks.With(ctx, id, calls.Exclusive, func() error {
		if err := s.engine.Remove(ctx, id); err != nil {
			return err
		}
		_, err := s.list.refresh(ctx, id)
		return err
	})
}
