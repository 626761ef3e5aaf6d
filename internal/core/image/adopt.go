package image

import (
	"context"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// adopt takes for ours the images that were pulled for pods while no record was kept: by an earlier
// release, or by cri-dockerd. The evidence is a container from then, and a registry that has the image.
func (s *Store) adopt(ctx context.Context) {
	asked := map[string][]string{} // The names that pods used, by image id.
	for _, c := range s.options.Pods.Containers() {
		if c.Adopted || c.CreatedAt() < s.record.get().GetRecordedSince() {
			for _, use := range usesOf(c) {
				asked[use.id] = append(asked[use.id], use.name)
			}
		}
	}
	for id, podNames := range asked {
		image := s.Known(id)
		if image == nil || s.record.image(id) != nil || s.others.sourceless[id] {
			continue
		}
		sources, err := s.engine.ImageSources(ctx, id)
		if err != nil {
			klog.V(2).InfoS("Cannot tell where a pod's image came from, so it stays pinned", "image", id, "err", err)
			continue
		}
		names := pulledNames(image, podNames)
		isLocal := func(name string) bool { return !sources.Has(name) }
		if sources.Tagged || len(sources.Repositories) == 0 || slices.ContainsFunc(names, isLocal) {
			s.others.sourceless[id] = true
			continue
		}
		s.record.update(func(record *pb.ImagesRecord) {
			record.Images[id] = &pb.PulledImage{Names: names, PulledAt: time.Now().UnixNano()}
		})
	}
}

// pulledNames are the names that the pods' pulls gave an image. Any other that it has is someone else's.
func pulledNames(image *translate.Image, podNames []string) []string {
	names := slices.DeleteFunc(podNames, func(name string) bool { return name == "" })
	// cri-dockerd's containers have only an id or a digest. One tag is then the pod's, but of several, any may not be.
	hasTag := slices.ContainsFunc(names, func(name string) bool { return slices.Contains(image.Tags, name) })
	switch {
	case !hasTag && len(image.Tags) == 1:
		names = append(names, image.Tags...)
	case len(names) == 0 && len(image.Tags) == 0:
		names = append(names, image.Digests...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
