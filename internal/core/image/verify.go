package image

import (
	"context"
	"fmt"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/registry"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// containerd verifies only pulls, since nothing else fills its store. Here any `docker pull`, build or tag can give an
// image a pod's name. So each image that passes is recorded by its id, and on a node with verifiers no other may run.

// Verifies reports whether the node has verifiers, or may have.
func (s *Store) Verifies() bool {
	verifiers, err := s.options.Verifiers.List()
	return len(verifiers) > 0 || err != nil
}

// MayRun is false for an image that has yet to pass the node's verifiers.
func (s *Store) MayRun(image *translate.Image) bool {
	return !s.Verifies() || s.record.get().GetVerified()[image.ID] != "" || s.unverified.match(image)
}

func notVerified(field, ref string) error {
	return fmt.Errorf("%s.image: %q has not passed the node's image verifiers: let the kubelet pull it, or name it in --unverified-images: %w",
		field, ref, errdefs.ErrFailedPrecondition)
}

// pullVerified downloads nothing until the verifiers have passed the digest that the name stands for.
func (s *Store) pullVerified(ctx context.Context, name string, login registry.AuthConfig, verifiers []string, meter PullMeter) (*translate.Image, error) {
	// 1. Ask the registry for the digest, and have it judged.
	described, err := s.engine.ResolveImage(ctx, name, login)
	if err != nil {
		return nil, err
	}
	for _, verifier := range verifiers {
		if err := s.options.Verifiers.judge(ctx, verifier, name, described); err != nil {
			return nil, err
		}
	}
	// 2. Pull by that digest, since the tag may have moved meanwhile.
	pinned := translate.Repository(name) + "@" + described.Digest.String()
	image, err := s.download(ctx, pinned, login, meter)
	if err != nil {
		return nil, err
	}
	s.record.markVerified(image.ID, pinned)
	if name == pinned {
		return image, nil
	}
	// 3. Give it the tag. If someone moves that at once, the answer is still the image that passed.
	if _, err := s.underRecord(ctx, name, func() error { return s.engine.TagImage(ctx, image.ID, name) }); err != nil {
		return nil, err
	}
	return image, nil
}
