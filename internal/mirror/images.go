package mirror

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/translate"
)

// imageQuiet lets the several events of one pull or build share a relist.
const imageQuiet = 200 * time.Millisecond

// ResolveImage finds an image by name, id or prefix. Only a full id is answered from memory:
// a tag may have been rebuilt a moment ago, and its event may be late.
func (m *Mirror) ResolveImage(ctx context.Context, ref string) (*translate.Image, error) {
	snapshot, err := m.Snapshot()
	if err != nil {
		return nil, err
	}
	if known := snapshot.Image(ref); known != nil {
		return known, nil
	}
	return m.RefreshImage(ctx, ref)
}

// RefreshImage asks Docker for an image, and returns once the mirror shows the answer, even if
// that is NotFound.
func (m *Mirror) RefreshImage(ctx context.Context, ref string) (*translate.Image, error) {
	for {
		seen := m.imageVersion()
		details, err := m.engine.InspectImage(ctx, ref)
		if err != nil && !errdefs.IsNotFound(err) {
			return nil, err
		}
		var found *translate.Image
		if err == nil {
			found = translate.ImageFromInspect(details)
		}
		if m.putImages(seen, withAnswer(m.snapshot.Load().Images, ref, found)) {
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

func (m *Mirror) imageVersion() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.imageWrites
}

// putImages stores a list unless another was stored since the version seen.
func (m *Mirror) putImages(seen uint64, images []*translate.Image) (stored bool) {
	slices.SortFunc(images, func(a, b *translate.Image) int { return strings.Compare(a.ID, b.ID) })
	m.publish(func(s *Snapshot) {
		stored = m.imageWrites == seen
		if stored && !reflect.DeepEqual(images, s.Images) {
			s.Images = images
			m.imageWrites++
		}
	})
	return stored
}

func (m *Mirror) markImages() {
	select {
	case m.imagesDirty <- struct{}{}:
	default:
	}
}

func (m *Mirror) relistImagesLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.imagesDirty:
			time.Sleep(imageQuiet)
		case <-time.After(relistFloor + relistPerImage*time.Duration(len(m.snapshot.Load().Images))):
		}
		if err := m.RelistImages(ctx); err != nil {
			klog.V(2).InfoS("Can't relist images", "err", err)
			m.markImages()
		}
	}
}

// RelistImages lists Docker's images now.
func (m *Mirror) RelistImages(ctx context.Context) error {
	select {
	case <-m.imagesDirty:
	default:
	}
	seen := m.imageVersion()
	summaries, err := m.engine.ListImages(ctx)
	if err != nil {
		return err
	}
	images := make([]*translate.Image, len(summaries))
	var workers errgroup.Group
	workers.SetLimit(inspectConcurrency)
	for i, summary := range summaries {
		workers.Go(func() error {
			images[i] = m.describeImage(ctx, summary)
			return nil
		})
	}
	_ = workers.Wait()
	if !m.putImages(seen, slices.DeleteFunc(images, func(i *translate.Image) bool { return i == nil })) {
		m.markImages()
	}
	return nil
}

// describeImage inspects only what is new: all but an image's names is fixed by its id.
// One that can't be inspected is left for the next relist.
func (m *Mirror) describeImage(ctx context.Context, summary image.Summary) *translate.Image {
	if known := m.snapshot.Load().Image(summary.ID); known != nil {
		return known.WithNames(slices.Concat(summary.RepoTags, summary.RepoDigests))
	}
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	details, err := m.engine.InspectImage(ctx, summary.ID)
	if err != nil {
		klog.V(2).InfoS("Can't inspect an image", "id", summary.ID, "err", err)
		return nil
	}
	return translate.ImageFromInspect(details)
}
