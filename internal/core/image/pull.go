package image

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/registry"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// A PullMeter is told how one pull goes.
type PullMeter interface {
	Downloaded(bytes int64)
	End(err error)
}

// Pull returns once the list shows the image.
func (s *Store) Pull(ctx context.Context, ref string, auth *runtimeapi.AuthConfig) (*translate.Image, error) {
	name, err := fullName(ref)
	if err != nil {
		return nil, err
	}
	if image := s.preferredLocal(ctx, name); image != nil {
		return image, nil
	}
	if s.options.UseDockerLogin && auth.GetUsername()+auth.GetPassword()+auth.GetAuth()+auth.GetIdentityToken()+auth.GetRegistryToken() == "" {
		return s.pullWithLogins(ctx, name, dockerLogins())
	}
	return s.pull(ctx, name, auth)
}

func fullName(ref string) (string, error) {
	name, err := translate.FullName(ref)
	if err != nil {
		return "", fmt.Errorf("image.image: %w: %w", err, errdefs.ErrInvalidArgument)
	}
	return name, nil
}

// preferredLocal returns the image of that name if it was built or loaded here, and the operator lets it stand for a pull.
// One that any registry has, under any name, may be private. So it is nil for that, and in doubt.
func (s *Store) preferredLocal(ctx context.Context, name string) *translate.Image {
	if !s.options.PreferLocal {
		return nil
	}
	image, err := s.list.refresh(ctx, name)
	if err != nil || s.record.image(image.ID) != nil || !s.MayRun(image) {
		return nil
	}
	if sources, err := s.engine.ImageSources(ctx, image.ID); err != nil || len(sources.Repositories) > 0 {
		return nil
	}
	return image
}

// wasRefused tells a pull that has failed from one that Docker may still be working on.
func wasRefused(ctx context.Context, err error) bool {
	return ctx.Err() == nil && !errdefs.IsUnavailable(err) && !errors.Is(err, context.DeadlineExceeded)
}

// pull takes a full name. The local image is never the answer to a failure, as that would pass a failed check of credentials.
func (s *Store) pull(ctx context.Context, name string, auth *runtimeapi.AuthConfig) (image *translate.Image, err error) {
	login, err := translate.RegistryAuth(auth)
	if err != nil {
		return nil, err
	}
	var meter PullMeter
	if s.options.ObservePull != nil {
		registry, _, _ := strings.Cut(name, "/")
		meter = s.options.ObservePull(registry)
		defer func() { meter.End(err) }()
	}
	verifiers, err := s.options.Verifiers.List()
	if len(verifiers) > 0 {
		image, err = s.pullVerified(ctx, name, login, verifiers, meter)
	} else if err == nil {
		image, err = s.download(ctx, name, login, meter)
	}
	return image, s.mentionNamesake(name, err)
}

// mentionNamesake adds to a pull's error that the node has an image of that name, which may be the one that was meant.
func (s *Store) mentionNamesake(name string, err error) error {
	namesake := s.called(name)
	if err == nil || namesake == nil {
		return err
	}
	use := "a pod can use it with imagePullPolicy: IfNotPresent or Never"
	if !s.MayRun(namesake) {
		use = "would run unverified if --unverified-images named it"
	}
	return fmt.Errorf("%s is on this node, and %s, but pulling it failed: %w", translate.ShortName(name), use, err)
}

// download has Docker pull a full name. The meter may be nil.
func (s *Store) download(ctx context.Context, name string, login registry.AuthConfig, meter PullMeter) (*translate.Image, error) {
	pull := docker.Pull{Name: name, Login: login, ProgressDeadline: s.options.PullProgressDeadline}
	if meter != nil {
		pull.Downloaded = meter.Downloaded
	}
	return s.underRecord(ctx, name, func() error { return s.engine.PullImage(ctx, pull) })
}
