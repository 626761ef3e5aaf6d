package shim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/translate"
)

// CreateContainer makes a container in a ready sandbox, from an image that is already here.
func (s *service) CreateContainer(ctx context.Context, r *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	config := r.GetConfig()
	if err := translate.CheckContainer(config, r.GetSandboxConfig()); err != nil {
		return nil, err
	}
	reply := &runtimeapi.CreateContainerResponse{}
	return reply, s.withPod(ctx, r.GetPodSandboxId(), shared, func(p pod) error {
		spec, err := s.planContainer(ctx, p, r)
		if err != nil {
			return err
		}
		// A retry may overlap the call that it repeats.
		release, err := s.locks.Acquire(ctx, spec.Name, exclusive)
		if err != nil {
			return err
		}
		defer release()
		if err := makeHostPaths(config.GetMounts()); err != nil {
			return err
		}
		created, err := s.create(ctx, spec, func(holder *translate.Object) error {
			return s.makeRoom(ctx, holder, p.id, config.GetMetadata())
		})
		if err != nil {
			return err
		}
		if err := relabel(created, translate.VolumeLabel(config.GetLinux().GetSecurityContext(), created.MountLabel, p.pause.MountLabel)); err != nil {
			s.undo(ctx, created.ID, s.remove)
			return err
		}
		reply.ContainerId = created.ID
		return nil
	})
}

// planContainer looks up all that translation needs.
func (s *service) planContainer(ctx context.Context, p pod, r *runtimeapi.CreateContainerRequest) (spec translate.Spec, err error) {
	if err := p.requireReady(); err != nil {
		return spec, err
	}
	config := r.GetConfig()
	security := config.GetLinux().GetSecurityContext()
	in := translate.ContainerInput{
		Config:        config,
		Pause:         p.pause,
		SandboxConfig: r.GetSandboxConfig(),
		PodFiles:      s.podFiles(p.pause),
		LogOptions:    s.logOptions,
		CreatedAt:     s.creationTime(p, config.GetMetadata().GetName()),
		Node:          s.nodeFor(p.pause.Runtime),
	}
	if err := s.cgroups.CheckLimits(extraLimits(config.GetLinux().GetResources())); err != nil {
		return spec, err
	}
	if !security.GetPrivileged() {
		if in.Seccomp, err = s.loadProfiles(security); err != nil {
			return spec, err
		}
	}
	if in.TargetID, err = s.pidTarget(p, security.GetNamespaceOptions()); err != nil {
		return spec, err
	}
	if in.Image, err = s.findImage(ctx, "image", config.GetImage()); err != nil {
		return spec, err
	}
	if in.Volumes, err = s.imageVolumes(ctx, config.GetMounts(), in.Node); err != nil {
		return spec, err
	}
	accounts, err := s.accountsOf(ctx, in.Image.ID)
	if err != nil {
		return spec, err
	}
	if in.User, err = translate.ResolveUser(security, in.Image, accounts); err != nil {
		return spec, err
	}
	return translate.ContainerSpec(in)
}

// creationTime is now, or later if the clock has stepped back: the kubelet takes the newest
// attempt for the current one.
func (s *service) creationTime(p pod, name string) int64 {
	now, snapshot := time.Now().UnixNano(), s.mirror.LastKnown()
	for _, c := range snapshot.Containers {
		if c.CreatedAt() < now || c.Container.GetMetadata().GetName() != name {
			continue
		}
		if home, _ := s.podIn(snapshot, c.Container.GetSandboxId()); home.sandbox.GetMetadata().GetUid() == p.sandbox.GetMetadata().GetUid() {
			now = c.CreatedAt() + 1
		}
	}
	return now
}

func (s *service) pidTarget(p pod, options *runtimeapi.NamespaceOption) (string, error) {
	if options.GetPid() != runtimeapi.NamespaceMode_TARGET {
		return "", nil
	}
	target, err := s.findContainer(options.GetTargetId())
	if err != nil || target.Container.GetSandboxId() != p.id || !target.Running() {
		return "", fmt.Errorf("linux.security_context.namespace_options.target_id: %q is not a running container of this pod: %w",
			options.GetTargetId(), errdefs.ErrInvalidArgument)
	}
	return target.ID, nil
}

// makeRoom decides the fate of a container that holds a wanted name. Only one that never ran, and
// so holds nothing, gives way.
func (s *service) makeRoom(ctx context.Context, holder *translate.Object, sandboxID string, metadata *runtimeapi.ContainerMetadata) error {
	switch same := holder.Container.GetSandboxId() == sandboxID && proto.Equal(holder.Container.GetMetadata(), metadata); {
	case same && holder.Running():
		return fmt.Errorf("container %s has the same metadata: %w", holder.ID, errdefs.ErrAlreadyExists)
	case same && holder.NeverStarted():
		// Docker refuses if a start has won the race.
		if err := s.engine.RemoveStoppedContainer(ctx, holder.ID); err != nil {
			return err
		}
		_, err := s.mirror.Refresh(ctx, holder.ID)
		return err
	}
	return nil
}

// StartContainer succeeds for a container that already runs, as the reply to a start can be lost.
func (s *service) StartContainer(ctx context.Context, r *runtimeapi.StartContainerRequest) (*runtimeapi.StartContainerResponse, error) {
	c, err := s.findContainer(r.GetContainerId())
	if err != nil {
		return nil, err
	}
	return &runtimeapi.StartContainerResponse{}, s.withPod(ctx, c.Container.GetSandboxId(), shared, func(p pod) error {
		release, err := s.locks.Acquire(ctx, c.ID, exclusive)
		if err != nil {
			return err
		}
		defer release()
		c, err := s.findContainer(c.ID)
		if err = cmp.Or(err, p.requireReady()); err != nil {
			return err
		}
		return s.startContainer(ctx, c)
	})
}

// startContainer needs the container's lock.
func (s *service) startContainer(ctx context.Context, c *translate.Object) error {
	// Docker would run it again, but in CRI each attempt is a container of its own.
	if !c.NeverStarted() && !c.Running() {
		return fmt.Errorf("container %s has already run: %w", c.ID, errdefs.ErrFailedPrecondition)
	}
	if err := s.followLog(c); err != nil {
		return err
	}
	c, err := s.start(ctx, c.ID)
	if err != nil {
		s.recheckLimits() // It may be running all the same.
		return err
	}
	// Only now has Docker named an adopted container's log, and it may have exited already.
	if err := errors.Join(linkLegacyLog(c), s.writeExtraLimits(ctx, c, s.resourcesOf(c))); err != nil {
		s.undo(ctx, c.ID, func(ctx context.Context, _ string) error { return s.stop(ctx, c, 0) })
		return err
	}
	return nil
}

// StopContainer holds no lock, as the grace period may be hours long.
func (s *service) StopContainer(ctx context.Context, r *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error) {
	c, err := s.findContainer(r.GetContainerId())
	if err == nil {
		err = s.stop(ctx, c, time.Duration(min(max(r.GetTimeout(), 0), math.MaxInt32))*time.Second)
	}
	return &runtimeapi.StopContainerResponse{}, goneIsDone(err)
}

// RemoveContainer leaves the log file, which is the kubelet's to delete.
func (s *service) RemoveContainer(ctx context.Context, r *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error) {
	c, err := s.findContainer(r.GetContainerId())
	// Stopping it first gets its last lines copied while Docker still has them.
	if err == nil && c.Running() {
		err = s.stop(ctx, c, 0)
	}
	if err == nil {
		err = s.remove(ctx, c.ID)
	}
	return &runtimeapi.RemoveContainerResponse{}, goneIsDone(err)
}
