package shim

import (
	"context"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

func (s *Shim) openImages() (err error) {
	c := s.config
	s.images, err = image.New(s.engine, image.Options{
		Pause: c.PauseImage, AnyPauseVersion: c.AnyPauseVersion, Pinned: c.PinnedImages,
		CollectAll: c.CollectAllImages, PreferLocal: c.PreferLocalImages, UseDockerLogin: c.UseDockerLogin, PullProgressDeadline: c.PullProgressDeadline,
		Verifiers: c.Verifiers, Unverified: c.UnverifiedImages, ObservePull: c.ObservePull, StateDir: c.StateDir, Pods: podView{s},
	})
	return err
}

// podView implements image.Pods.
type podView struct{ shim *Shim }

func (v podView) Containers() []*translate.Object {
	return mapped(v.shim.containers.All(), (*container.Container).Object)
}

func (v podView) Ready(podID string) bool { return v.shim.pods.GetOrBare(podID).Ready() }
func (v podView) Outage() error           { return v.shim.mirror.Outage() }

// ListImages asks Docker only for a filter, or when our list is in doubt.
func (s *Shim) ListImages(ctx context.Context, r *runtimeapi.ListImagesRequest) (*runtimeapi.ListImagesResponse, error) {
	if wanted := r.GetFilter().GetImage(); wanted.GetImage() != "" {
		image, err := s.findImage(ctx, "filter.image", wanted)
		if err != nil {
			return &runtimeapi.ListImagesResponse{}, calls.IgnoreNotFound(err)
		}
		return &runtimeapi.ListImagesResponse{Images: []*runtimeapi.Image{s.images.Entry(image)}}, nil
	} else if err := s.mirror.Outage(); err != nil {
		return nil, err
	}
	images, err := s.images.List(ctx)
	return &runtimeapi.ListImagesResponse{Images: mapped(images, s.images.Entry)}, err
}

// StreamImages is ListImages, in batches.
func (s *Shim) StreamImages(r *runtimeapi.StreamImagesRequest, out grpc.ServerStreamingServer[runtimeapi.StreamImagesResponse]) error {
	list, err := s.ListImages(out.Context(), &runtimeapi.ListImagesRequest{Filter: r.GetFilter()})
	return sendBatches(list.GetImages(), err, func(batch []*runtimeapi.Image) error {
		return out.Send(&runtimeapi.StreamImagesResponse{Images: batch})
	})
}

// ImageStatus answers for a missing image with success and no image. So it does for the name of one that has yet to pass
// the node's verifiers, and the kubelet then pulls it.
func (s *Shim) ImageStatus(ctx context.Context, r *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error) {
	image, err := s.findImage(ctx, "image", r.GetImage())
	if err != nil || !s.images.MayRun(image) && !image.HasID(r.GetImage().GetImage()) {
		return &runtimeapi.ImageStatusResponse{}, calls.IgnoreNotFound(err)
	}
	reply := &runtimeapi.ImageStatusResponse{Image: s.images.Entry(image)}
	if r.GetVerbose() {
		details, err := s.engine.InspectImage(ctx, image.ID)
		if err != nil {
			return nil, err
		}
		reply.Info, err = verbose("info", translate.ImageInfo(details))
		return reply, err
	}
	return reply, nil
}

// PullImage returns the image's id: the kubelet files a pull's credentials under the reply, and looks them up by id.
func (s *Shim) PullImage(ctx context.Context, r *runtimeapi.PullImageRequest) (*runtimeapi.PullImageResponse, error) {
	if err := s.checkImageSpec("image", r.GetImage()); err != nil {
		return nil, err
	}
	image, err := s.images.Pull(ctx, r.GetImage().GetImage(), r.GetAuth())
	if err != nil {
		return nil, err
	}
	return &runtimeapi.PullImageResponse{ImageRef: image.ID}, nil
}

// RemoveImage removes an image with all its tags, whichever of them it is given.
func (s *Shim) RemoveImage(ctx context.Context, r *runtimeapi.RemoveImageRequest) (*runtimeapi.RemoveImageResponse, error) {
	image, err := s.findImage(ctx, "image", r.GetImage())
	if err == nil {
		err = s.images.Remove(ctx, image.ID, r.GetImage().GetImage())
	}
	return &runtimeapi.RemoveImageResponse{}, calls.IgnoreNotFound(err)
}

// ImageFsInfo gives the same entry in both lists: Docker keeps writable layers beside its images.
// It makes do with a stale list of images, since the kubelet can neither start nor evict without an answer.
func (s *Shim) ImageFsInfo(context.Context, *runtimeapi.ImageFsInfoRequest) (*runtimeapi.ImageFsInfoResponse, error) {
	if err := s.mirror.Outage(); err != nil {
		return nil, err
	}
	var imageBytes uint64
	for _, image := range s.images.LastKnown() {
		imageBytes += image.Size
	}
	usage, err := s.stats.StoreUsage(imageBytes)
	disks := []*runtimeapi.FilesystemUsage{usage}
	return &runtimeapi.ImageFsInfoResponse{ImageFilesystems: disks, ContainerFilesystems: disks}, err
}

func (s *Shim) findImage(ctx context.Context, field string, spec *runtimeapi.ImageSpec) (*translate.Image, error) {
	if err := s.checkImageSpec(field, spec); err != nil {
		return nil, err
	}
	return s.images.Find(ctx, field, spec.GetImage())
}

func (s *Shim) checkImageSpec(field string, spec *runtimeapi.ImageSpec) error {
	if err := translate.CheckImageRef(field+".image", spec.GetImage()); err != nil {
		return err
	} else if err := s.mirror.Outage(); err != nil {
		return err
	}
	// All of Docker's runtimes share one store, so a handler need only exist.
	_, err := s.node().Runtime(field+".runtime_handler", spec.GetRuntimeHandler())
	return err
}
