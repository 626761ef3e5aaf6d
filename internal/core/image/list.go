package image

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

const (
	// debounce lets the several events of one pull or build share a relist.
	debounce = 200 * time.Millisecond
	// A list costs Docker more as it grows, so relists are spaced to keep their share of a core even.
	relistFloor, relistPerImage = 10 * time.Second, 5 * time.Second

	// listTimeout is how long a connection or a pull, and with it a pod, waits for a list.
	listTimeout = 2 * time.Second

	inspectConcurrency = 8
	inspectTimeout     = 10 * time.Second
)

// list is our copy of Docker's images.
type list struct {
	engine    *docker.Client
	dirty     chan struct{}
	relisting calls.Locks
	// reconcile completes each relist. Its error is the relist's.
	reconcile func(context.Context) error
	// heard counts the events that may have changed the images, and shown those that the list has caught up with.
	heard, shown atomic.Uint64
	// begun counts the relists, so that callers who wait together share the next.
	begun atomic.Uint64
	// trusted is false from a connection, or a failed relist, until the next good one.
	trusted atomic.Bool

	mu     sync.Mutex
	images []*translate.Image // Sorted by id. It is replaced, never changed.
	// writes counts the changes, so that an older answer can tell that it was overtaken.
	writes uint64
}

func (l *list) load() (images []*translate.Image, version uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.images, l.writes
}

// store replaces the images unless they have changed since the version seen.
func (l *list) store(seen uint64, images []*translate.Image) (stored bool) {
	slices.SortFunc(images, func(a, b *translate.Image) int { return strings.Compare(a.ID, b.ID) })
	l.mu.Lock()
	defer l.mu.Unlock()
	stored = l.writes == seen
	if stored && !reflect.DeepEqual(images, l.images) {
		l.images = images
		l.writes++
	}
	return stored
}

// drop takes out an image that Docker has deleted, without waiting for a list.
func (l *list) drop(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if withID(l.images, id) != nil {
		l.images = slices.DeleteFunc(slices.Clone(l.images), func(image *translate.Image) bool { return image.ID == id })
		l.writes++
	}
}

func first(images []*translate.Image, wanted func(*translate.Image) bool) *translate.Image {
	if i := slices.IndexFunc(images, wanted); i >= 0 {
		return images[i]
	}
	return nil
}

func withID(images []*translate.Image, id string) *translate.Image {
	return first(images, func(image *translate.Image) bool { return image.ID == id })
}

// refresh asks Docker for one image, and returns once the list shows the answer, even if that is NotFound.
func (l *list) refresh(ctx context.Context, ref string) (*translate.Image, error) {
	for {
		images, seen := l.load()
		details, err := l.engine.InspectImage(ctx, ref)
		if err != nil && !errdefs.IsNotFound(err) {
			return nil, err
		}
		var found *translate.Image
		if err == nil {
			found = translate.ImageFromInspect(details)
		}
		stored := l.store(seen, withAnswer(images, ref, found))
		if stored {
			return found, err
		}
	}
}

// withAnswer returns images as they must be, given that ref names found, or nothing when that is nil.
func withAnswer(images []*translate.Image, ref string, found *translate.Image) []*translate.Image {
	var result []*translate.Image
	id, taken := ref, []string{}
	if found != nil {
		result, id, taken = append(result, found), found.ID, found.Tags
	} else if name, err := translate.FullName(ref); err == nil {
		taken = append(taken, name)
	}
	for _, other := range images {
		if other.ID == id {
			continue
		}
		names := other.Names()
		if kept := slices.DeleteFunc(names, func(name string) bool { return slices.Contains(taken, name) }); len(kept) < len(names) {
			other = other.WithNames(kept)
		}
		result = append(result, other)
	}
	return result
}

func (l *list) follow(ctx context.Context) {
	for failing := false; ; {
		images, _ := l.load()
		select {
		case <-ctx.Done():
			return
		case <-l.dirty:
			time.Sleep(debounce)
		case <-time.After(relistFloor + relistPerImage*time.Duration(len(images))):
		}
		err := l.relist(ctx, true)
		if err != nil && !failing && !errdefs.IsUnavailable(err) && ctx.Err() == nil {
			klog.ErrorS(err, "Cannot list Docker's images; pods are not affected")
		}
		failing = err != nil
	}
}

// relist lists Docker's images, if forced to or if our copy is not trusted.
func (l *list) relist(ctx context.Context, force bool) error {
	begunBefore := l.begun.Load()
	return l.relisting.With(ctx, "the image list", calls.Exclusive, func() error {
		if l.trusted.Load() && (!force || l.begun.Load() > begunBefore) {
			return nil
		}
		for {
			l.begun.Add(1)
			known, seen := l.load()
			select {
			case <-l.dirty: // This list will do for the events so far.
			default:
			}
			heard := l.heard.Load()
			summaries, err := l.engine.ListImages(ctx)
			if err == nil {
				stored := l.store(seen, l.describe(ctx, summaries, known))
				if !stored { // A pull or a removal has overtaken the answer.
					time.Sleep(debounce)
					continue
				}
				err = l.reconcile(ctx)
				l.shown.Store(heard)
			}
			l.trusted.Store(err == nil && ctx.Err() == nil)
			return err
		}
	})
}

// tryRelist waits a little for a new list. Callers go on with the last one if Docker is slow or fails.
func (l *list) tryRelist() {
	listed := make(chan error, 1)
	go func() { listed <- l.relist(context.Background(), true) }()
	select {
	case err := <-listed:
		if err != nil {
			calls.Signal(l.dirty) // follow will try again, and log the cause.
		}
	case <-time.After(listTimeout):
	}
}

// describe inspects only what is new: all but an image's names is fixed by its id.
// One that can't be inspected is left for the next relist.
func (l *list) describe(ctx context.Context, summaries []image.Summary, known []*translate.Image) []*translate.Image {
	images := make([]*translate.Image, len(summaries))
	var workers errgroup.Group
	workers.SetLimit(inspectConcurrency)
	for i, summary := range summaries {
		if image := withID(known, summary.ID); image != nil {
			images[i] = image.WithNames(slices.Concat(summary.RepoTags, summary.RepoDigests))
			continue
		}
		workers.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
			defer cancel()
			details, err := l.engine.InspectImage(ctx, summary.ID)
			if err == nil {
				images[i] = translate.ImageFromInspect(details)
			}
			return err
		})
	}
	if err := workers.Wait(); err != nil {
		klog.V(2).InfoS("Cannot inspect an image", "err", err)
	}
	return slices.DeleteFunc(images, func(i *translate.Image) bool { return i == nil })
}
