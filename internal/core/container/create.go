package container

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Create makes a container in a ready pod, from a checked request and an image that is already here.
func (s *Store) Create(ctx context.Context, r *runtimeapi.CreateContainerRequest) (id string, err error) {
	config := r.GetConfig()
	// 1. Keep the pod from being stopped meanwhile.
	err = s.Pods.With(ctx, r.GetPodSandboxId(), calls.Shared, func(p *pod.Pod) error {
		// 2. Decide everything, so that a bad request has no effect.
		createdAt := s.creationTime(p, config.GetMetadata().GetName())
		images := s.Images.Claim()
		defer images.Release()
		spec, err := s.plan(ctx, p, r, images, createdAt)
		if err != nil {
			return err
		}
		// 3. Wait for an earlier try of the same request.
		return s.naming.With(ctx, spec.Name, calls.Exclusive, func() error {
			if err := makeHostPaths(config.GetMounts()); err != nil {
				return err
			}
			// 4. Keep it out of the lists until it is whole.
			defer s.unfinished.Mark(p.ID, createdAt)()
			id, err = s.create(ctx, p, config, images, spec)
			return err
		})
	})
	return id, err
}

func (s *Store) create(ctx context.Context, p *pod.Pod, config *runtimeapi.ContainerConfig, images *image.Claim, spec translate.Spec) (string, error) {
	var c *translate.Object
	done := false
	defer func() {
		if c != nil {
			calls.UndoUnless(ctx, &done, c.ID, func(ctx context.Context, _ string) error { return s.remove(ctx, c) })
		}
	}()
	// 5. Create it, in the place of what an earlier try may have left. Then let plugins adjust it, and leave its edits for the wrapper.
	makeRoom := func(namesake *translate.Object) error { return s.makeRoom(ctx, namesake, p, config.GetMetadata()) }
	err := s.createAdjusted(ctx, spec, func(spec translate.Spec) (_ *translate.Object, err error) {
		c, err = s.createInDocker(ctx, spec, images.RootID(), makeRoom)
		return c, err
	})
	if err != nil {
		return "", err
	}
	// 6. Label its volumes, now that Docker has chosen its SELinux level.
	if err := relabel(c, translate.VolumeLabel(config.GetLinux().GetSecurityContext(), c.MountLabel, p.Placement.GetMountLabel())); err != nil {
		return "", err
	}
	// 7. See that no prune can empty its image volumes.
	if err := images.AwaitVolumes(ctx); err != nil {
		return "", fmt.Errorf("%s: %w", volumeFailure, err)
	}
	s.Plugins.Created(ctx, c)
	done = true
	return c.ID, nil
}

// createInDocker names the image, so that `docker ps` shows the name and a prune spares it. If a build has
// moved that name since the image was looked up, the container is made from the image's id instead.
func (s *Store) createInDocker(ctx context.Context, spec translate.Spec, imageID string, makeRoom func(*translate.Object) error) (*translate.Object, error) {
	c, err := s.Docker.Create(ctx, spec, makeRoom)
	if spec.Config.Image == imageID || err != nil && !errdefs.IsNotFound(err) {
		return c, err
	}
	if err == nil {
		details, err := s.Docker.Engine.InspectContainer(ctx, c.ID)
		if err != nil || details.Image == imageID {
			return c, err
		} else if err := s.Docker.Remove(ctx, c.ID); err != nil {
			return c, err
		}
	}
	return s.Docker.Create(ctx, spec.WithImage(imageID), makeRoom)
}

// plan looks up all that translation needs.
func (s *Store) plan(ctx context.Context, p *pod.Pod, r *runtimeapi.CreateContainerRequest, images *image.Claim, createdAt int64) (spec translate.Spec, err error) {
	if err := p.RequireReady(); err != nil {
		return spec, err
	}
	placement, err := s.Pods.Holders.Placement(ctx, p)
	if err != nil {
		return spec, err
	}
	config, n := r.GetConfig(), s.Node()
	security := config.GetLinux().GetSecurityContext()
	in := translate.ContainerInput{
		Config: config, SandboxConfig: r.GetSandboxConfig(),
		PodID: p.ID, Sandbox: p.Sandbox, Placement: placement, PodFiles: s.Pods.Files(p), PodShm: pod.ShmPath(p.ID),
		LogOptions: s.LogOptions, CreatedAt: createdAt, Features: n.FeaturesFor(placement.GetRuntime()), Plugins: s.Plugins.Connected(),
	}
	if err := n.Cgroups.CheckLimits(extraLimits(config.GetLinux().GetResources())); err != nil {
		return spec, err
	}
	if !security.GetPrivileged() {
		if in.Seccomp, err = n.LoadProfiles(security); err != nil {
			return spec, err
		}
	}
	if options := security.GetNamespaceOptions(); options.GetPid() == runtimeapi.NamespaceMode_TARGET {
		target, err := s.FindRunning(options.GetTargetId())
		if err != nil || target.Container.GetSandboxId() != p.ID {
			return spec, fmt.Errorf("linux.security_context.namespace_options.target_id: %q is not a running container of this pod: %w",
				options.GetTargetId(), errdefs.ErrInvalidArgument)
		}
		in.TargetID = target.ID
	}
	if in.Image, err = images.Root(ctx, config.GetImage()); err != nil {
		return spec, err
	}
	if n.ImageMounts || p.HasProcess() { // Otherwise translation refuses any image volume.
		if in.Volumes, err = s.imageVolumes(ctx, images, config.GetMounts()); err != nil {
			return spec, err
		}
	}
	accounts, err := s.Images.Reader.Accounts(ctx, in.Image.ID)
	if err != nil {
		return spec, err
	}
	if in.User, err = translate.ResolveUser(security, in.Image, accounts); err != nil {
		return spec, err
	}
	if spec, err = translate.ContainerSpec(in); err != nil || spec.Edits == nil {
		return spec, err
	}
	spec.Host.Runtime = n.WrapperName(spec.Host.Runtime)
	spec.Edits.Limits, err = hookLimits(n, spec.Edits.Limits, config.GetLinux().GetResources())
	return spec, cmp.Or(err, n.CompleteEdits(spec.Edits, placement.GetRuntime(), p.Holder.Pid))
}

// creationTime is now, or later if the clock has stepped back: the kubelet takes the newest attempt for the current one.
func (s *Store) creationTime(p *pod.Pod, name string) int64 {
	now := time.Now().UnixNano()
	for _, c := range s.Docker.Mirror.LastKnown() {
		if c.Container.GetCreatedAt() < now || c.Container.GetMetadata().GetName() != name {
			continue
		}
		if home := s.Pods.Get(c.Container.GetSandboxId()); home != nil && home.Sandbox.GetMetadata().GetUid() == p.Sandbox.GetMetadata().GetUid() {
			now = c.Container.GetCreatedAt() + 1
		}
	}
	return now
}

// makeRoom decides the fate of a container that has a wanted name. Only one that never ran, and so holds nothing, gives way.
func (s *Store) makeRoom(ctx context.Context, namesake *translate.Object, p *pod.Pod, metadata *runtimeapi.ContainerMetadata) error {
	switch same := namesake.Container.GetSandboxId() == p.ID && proto.Equal(namesake.Container.GetMetadata(), metadata); {
	case same && namesake.Running():
		return fmt.Errorf("container %s has the same metadata: %w", namesake.ID, errdefs.ErrAlreadyExists)
	case same && namesake.NeverStarted():
		return s.Docker.RemoveStopped(ctx, namesake.ID) // Docker refuses if a start has won the race.
	}
	return nil
}
