package container

import (
	"context"
	"fmt"
	"slices"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// plan looks up all that translation needs.
func (s *Store) plan(ctx context.Context, p *pod.Pod, r *runtimeapi.CreateContainerRequest, images *image.Claim) (*draft, error) {
	if err := p.RequireReady(); err != nil {
		return nil, err
	}
	placement, err := s.pods.Placement(ctx, p)
	if err != nil {
		return nil, err
	}
	config, n := r.GetConfig(), s.node()
	security := config.GetLinux().GetSecurityContext()
	in := translate.ContainerInput{
		Config: config, SandboxConfig: r.GetSandboxConfig(), CreatedAt: s.creationTime(p, config.GetMetadata().GetName()),
		PodID: p.ID, Sandbox: p.Sandbox, Placement: placement, PodFiles: s.pods.Files(p), PodShm: p.Holder.Shm, GVisor: p.GVisorEdits(),
		LogOptions: s.logOptions, Features: n.FeaturesFor(placement.GetRuntime()), AwaitsPlugins: s.plugins.Connected(),
		OwnsDevices: s.settings.DeviceOwnership, CgroupWritable: slices.Contains(s.settings.CgroupWritable, placement.GetRuntime()),
	}
	if in.BlockIO, err = s.settings.BlockIO.Annotated(config, p.Sandbox.GetAnnotations()); err != nil {
		return nil, err
	}
	if err := n.Cgroups.CheckLimits(ExtraLimits(config.GetLinux().GetResources())); err != nil {
		return nil, err
	}
	if !security.GetPrivileged() {
		if in.Seccomp, err = n.LoadProfiles(security); err != nil {
			return nil, err
		}
	}
	if in.TargetID, in.Target, err = s.findTarget(p, security.GetNamespaceOptions()); err != nil {
		return nil, err
	}
	if in.Image, err = images.Root(ctx, config.GetImage()); err != nil {
		return nil, err
	}
	if in.Volumes, err = s.imageVolumes(ctx, images, config.GetMounts()); err != nil {
		return nil, err
	}
	accounts, err := s.images.Reader.Accounts(ctx, in.Image.ID)
	if err != nil {
		return nil, err
	}
	if in.User, err = translate.ResolveUser(security, in.Image, accounts); err != nil {
		return nil, err
	}
	d := &draft{pod: p, launcher: s.launcher(placement.GetLauncher())}
	d.planned, err = d.launcher.Plan(p, in)
	return d, err
}

// findTarget returns the container whose PID namespace is asked for, if any.
func (s *Store) findTarget(p *pod.Pod, options *runtimeapi.NamespaceOption) (id string, _ *pb.Container, _ error) {
	if options.GetPid() != runtimeapi.NamespaceMode_TARGET {
		return "", nil, nil
	}
	target, err := s.FindRunning(options.GetTargetId())
	if err != nil || target.PodID != p.ID {
		return "", nil, fmt.Errorf("linux.security_context.namespace_options.target_id: %q is not a running container of this pod: %w",
			options.GetTargetId(), errdefs.ErrInvalidArgument)
	}
	return target.ID, target.Record, nil
}
