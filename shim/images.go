package shim

import (
	"context"
	"fmt"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/textfile"
	"github.com/dockshim/dockshim/internal/translate"
)

func (s *service) ListImages(ctx context.Context, r *runtimeapi.ListImagesRequest) (*runtimeapi.ListImagesResponse, error) {
	snapshot, err := s.mirror.Snapshot()
	if err != nil {
		return nil, err
	}
	images := snapshot.Images
	if wanted := r.GetFilter().GetImage(); wanted.GetImage() != "" {
		image, err := s.findImage(ctx, "filter.image", wanted)
		if err != nil {
			return &runtimeapi.ListImagesResponse{}, goneIsDone(err)
		}
		images = []*translate.Image{image}
	}
	return &runtimeapi.ListImagesResponse{Images: mapped(images, s.imageEntry)}, nil
}

func (s *service) StreamImages(r *runtimeapi.StreamImagesRequest, out grpc.ServerStreamingServer[runtimeapi.StreamImagesResponse]) error {
	list, err := s.ListImages(out.Context(), &runtimeapi.ListImagesRequest{Filter: r.GetFilter()})
	return sendBatches(list.GetImages(), err, func(batch []*runtimeapi.Image) error {
		return out.Send(&runtimeapi.StreamImagesResponse{Images: batch})
	})
}

// ImageStatus answers for a missing image with success and no image.
func (s *service) ImageStatus(ctx context.Context, r *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error) {
	image, err := s.findImage(ctx, "image", r.GetImage())
	if err != nil {
		return &runtimeapi.ImageStatusResponse{}, goneIsDone(err)
	}
	reply := &runtimeapi.ImageStatusResponse{Image: s.imageEntry(image)}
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

// PullImage returns the image's id: the kubelet files a pull's credentials under the reply, and
// looks them up by id.
func (s *service) PullImage(ctx context.Context, r *runtimeapi.PullImageRequest) (*runtimeapi.PullImageResponse, error) {
	if err := s.checkImageSpec("image", r.GetImage()); err != nil {
		return nil, err
	}
	image, err := s.pull(ctx, r.GetImage().GetImage(), r.GetAuth())
	if err != nil {
		return nil, err
	}
	return &runtimeapi.PullImageResponse{ImageRef: image.ID}, nil
}

// RemoveImage removes an image with all its tags, whichever of them it is given.
func (s *service) RemoveImage(ctx context.Context, r *runtimeapi.RemoveImageRequest) (*runtimeapi.RemoveImageResponse, error) {
	image, err := s.findImage(ctx, "image", r.GetImage())
	if err == nil {
		err = s.removeImage(ctx, image.ID)
	}
	return &runtimeapi.RemoveImageResponse{}, goneIsDone(err)
}

func (s *service) removeImage(ctx context.Context, id string) error {
	// While one removal is under way, Docker may tell a second that the image is gone, yet still show it.
	release, err := s.locks.Acquire(ctx, id, exclusive)
	if err != nil {
		return err
	}
	defer release()
	if err := s.engine.RemoveImage(ctx, id); err != nil {
		return err
	}
	_, err = s.mirror.RefreshImage(ctx, id)
	return err
}

func (s *service) pull(ctx context.Context, ref string, auth *runtimeapi.AuthConfig) (*translate.Image, error) {
	name, err := translate.FullName(ref)
	if err != nil {
		return nil, fmt.Errorf("image.image: %w: %w", err, errdefs.ErrInvalidArgument)
	}
	credentials, err := translate.RegistryAuth(auth)
	if err != nil {
		return nil, err
	}
	if err := s.engine.PullImage(ctx, name, credentials, s.config.PullProgressDeadline); err != nil {
		return nil, err
	}
	return s.mirror.RefreshImage(ctx, name)
}

// pauseImage is the one that a new pod would get.
func (s *service) pauseImage() string {
	if !s.config.AnyPauseVersion {
		return s.config.PauseImage
	}
	var tags []string
	for _, image := range s.mirror.LastKnown().Images {
		tags = append(tags, image.Tags...)
	}
	return translate.NewestVersion(s.config.PauseImage, tags)
}

func (s *service) ensurePauseImage(ctx context.Context) (string, error) {
	// On a new node, many pods miss it at once.
	release, err := s.locks.Acquire(ctx, s.config.PauseImage, exclusive)
	if err != nil {
		return "", err
	}
	defer release()
	_ = s.mirror.RelistImages(ctx)
	name := s.pauseImage()
	if _, err = s.mirror.RefreshImage(ctx, name); errdefs.IsNotFound(err) {
		name = s.config.PauseImage
		_, err = s.pull(ctx, name, nodeCredentials(name))
	}
	if err != nil {
		return "", fmt.Errorf("pause image %s: %w", name, err)
	}
	return name, nil
}

// nodeCredentials are for the pause image, which the kubelet doesn't pull and so sends none for.
// They come from the files that it would read.
func nodeCredentials(ref string) *runtimeapi.AuthConfig {
	for _, path := range []string{"/var/lib/kubelet/config.json", "/root/.docker/config.json"} {
		file, err := textfile.Read(path)
		if err != nil {
			continue
		}
		auth, err := translate.AuthFromDockerConfig(file, ref)
		if auth != nil {
			return auth
		} else if err != nil {
			klog.ErrorS(err, "Can't read registry credentials", "path", path)
		}
	}
	return nil
}

func (s *service) findImage(ctx context.Context, field string, spec *runtimeapi.ImageSpec) (*translate.Image, error) {
	if err := s.checkImageSpec(field, spec); err != nil {
		return nil, err
	}
	image, err := s.mirror.ResolveImage(ctx, spec.GetImage())
	if errdefs.IsNotFound(err) {
		err = fmt.Errorf("%s.image: %q is not on this node: %w", field, spec.GetImage(), errdefs.ErrNotFound)
	}
	return image, err
}

func (s *service) checkImageSpec(field string, spec *runtimeapi.ImageSpec) error {
	if err := translate.CheckImageRef(field+".image", spec.GetImage()); err != nil {
		return err
	}
	if _, err := s.mirror.Snapshot(); err != nil {
		return err
	}
	// All of Docker's runtimes share one store, so a handler need only exist.
	_, err := s.runtimeFor(field+".runtime_handler", spec.GetRuntimeHandler())
	return err
}

func (s *service) imageEntry(image *translate.Image) *runtimeapi.Image {
	entry := translate.ImageEntry(image, s.pinned)
	entry.Pinned = entry.Pinned || slices.Contains(image.Tags, s.pauseImage())
	return entry
}

// pinnedNames are the full names and ids of the images that garbage collection must spare.
func pinnedNames(config Config) (map[string]bool, error) {
	pinned := map[string]bool{}
	for _, ref := range append([]string{config.PauseImage}, config.PinnedImages...) {
		name, err := translate.FullName(ref)
		if digest.Digest(ref).Validate() == nil {
			name = ref
		} else if err != nil {
			return nil, fmt.Errorf("pinned image %q: %w", ref, err)
		}
		pinned[name] = true
	}
	return pinned, nil
}
