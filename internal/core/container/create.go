package container

import (
	"context"
	"fmt"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// Create makes a container in a ready pod, from a checked request and an image that is already here, or leaves nothing.
func (s *Store) Create(ctx context.Context, r *runtimeapi.CreateContainerRequest) (id string, err error) {
	// 1. Keep the pod from being stopped meanwhile.
	p, unlockPod, err := s.pods.Lock(ctx, r.GetPodSandboxId(), calls.Shared)
	if err != nil {
		return "", err
	}
	defer unlockPod()
	// 2. Look up its images and its user, and have the pod's launcher translate it. A bad request has no effect.
	images := s.images.Claim()
	defer images.Release()
	d, err := s.plan(ctx, p, r, images)
	if err != nil {
		return "", err
	}
	// 3. Wait for an earlier try of the same request, and keep this one out of the lists until it is whole.
	unlockName, err := s.naming.Lock(ctx, d.planned.Name, calls.Exclusive)
	if err != nil {
		return "", err
	}
	defer unlockName()
	show := s.unfinished.Mark(p.ID, d.planned.Record.GetCreatedAt())
	defer show()
	// 4. Create it in Docker, which gives it its id.
	done := false
	defer calls.UndoUnless(ctx, &done, d.planned.Name, func(ctx context.Context, _ string) error { return s.discard(ctx, d) })
	if err := s.createInDocker(ctx, d, d.planned); err != nil {
		return "", err
	}
	// 5. Let NRI plugins adjust it.
	adjustment, release, err := s.adjust(ctx, d)
	if err != nil {
		return "", err
	}
	defer release()
	// 6. Have its launcher store what the start will need. Only then may plugins update it.
	if err := s.prepare(ctx, d, adjustment); err != nil {
		return "", err
	}
	release()
	// 7. Label its volumes, and see that no prune can empty those that are images.
	if err := finishVolumes(ctx, d, r.GetConfig(), images); err != nil {
		return "", err
	}
	// 8. Tell the plugins.
	s.plugins.Created(ctx, d.container)
	done = true
	return d.container.ID, nil
}

// draft is a container while Create makes it.
type draft struct {
	pod      *pod.Pod
	launcher Launcher
	planned  translate.Spec // As the kubelet asked for it.

	spec      translate.Spec            // With the plugins' changes, once they are known.
	container *Container                // Nil while Docker has none.
	shown     *translate.ProcessDetails // What plugins were first shown.
}

// createInDocker takes the place of what an earlier try may have left.
func (s *Store) createInDocker(ctx context.Context, d *draft, spec translate.Spec) error {
	if err := makeHostPaths(spec.Record.GetMounts()); err != nil {
		return err
	}
	d.spec = spec
	// Docker is given the image's name, so that `docker ps` shows it and a prune spares it. If a build has
	// moved that name since the image was looked up, the container is made from the image's id instead.
	imageID := spec.Record.GetImageId()
	err := s.createFrom(ctx, d, spec)
	if spec.Config.Image == imageID || err == nil && d.container.ImageID == imageID || err != nil && !errdefs.IsNotFound(err) {
		return err
	}
	if err := s.discard(ctx, d); err != nil {
		return err
	}
	return s.createFrom(ctx, d, spec.WithImage(imageID))
}

func (s *Store) createFrom(ctx context.Context, d *draft, spec translate.Spec) error {
	created, err := s.docker.Create(ctx, spec, func(namesake *translate.Object) error { return s.makeRoom(ctx, namesake, spec.Record) })
	d.container = s.compose(created)
	return err
}

// makeRoom decides the fate of a container that has a wanted name. Only one that never ran, and so holds nothing, gives way.
func (s *Store) makeRoom(ctx context.Context, namesake *translate.Object, wanted *pb.Container) error {
	switch same := namesake.Container.GetSandboxId() == wanted.GetSandboxId() && proto.Equal(namesake.Container.GetMetadata(), wanted.GetMetadata()); {
	case same && namesake.Running():
		return fmt.Errorf("container %s has the same metadata: %w", namesake.ID, errdefs.ErrAlreadyExists)
	case same && namesake.NeverStarted():
		return s.docker.RemoveStopped(ctx, namesake.ID) // Docker refuses if a start has won the race.
	}
	return nil
}

// discard removes what Docker has made of a draft.
func (s *Store) discard(ctx context.Context, d *draft) error {
	if d.container == nil {
		return nil
	}
	err := s.remove(ctx, d.container)
	if err == nil {
		d.container = nil
	}
	return err
}
