package pod

import (
	"context"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/docker/mirror"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

// Pauses are the Holders that are pause containers. Such a sandbox has its container's id.
type Pauses struct {
	Docker mirror.Writer
	Images *image.Store
	Node   func() *node.Node
	Gate   Gate
}

// Describe turns what the mirror shows of a pause container into what Store.Observe takes.
func (h Pauses) Describe(o *translate.Object) *Holder {
	if o == nil {
		return nil
	}
	holder := &Holder{State: o.State, Cgroup: h.Node().CgroupOf(o), Sandbox: o.Sandbox}
	if !o.Unconfirmed {
		holder.Placement = &pb.Placement{
			PauseId: o.ID, CgroupParent: o.CgroupParent, Runtime: o.Runtime,
			Hostname: o.Hostname, HostUts: o.HostUTS, MountLabel: o.MountLabel, DockerHasFiles: o.Adopted,
		}
	}
	return holder
}

// Create pulls the pause image only when Docker says that it is missing.
func (h Pauses) Create(ctx context.Context, r *runtimeapi.RunPodSandboxRequest, createdAt int64, makeRoom func(id string) error) (string, error) {
	spec, err := h.plan(ctx, r, createdAt)
	if err != nil {
		return "", err
	}
	create := func() (*translate.Object, error) {
		return h.Docker.Create(ctx, spec, func(namesake *translate.Object) error { return makeRoom(namesake.ID) })
	}
	pause, err := create()
	if errdefs.IsNotFound(err) {
		if spec.Config.Image, err = h.Images.EnsurePause(ctx); err == nil {
			pause, err = create()
		}
	}
	if err != nil {
		return "", err
	}
	return pause.ID, nil
}

func (h Pauses) plan(ctx context.Context, r *runtimeapi.RunPodSandboxRequest, createdAt int64) (translate.Spec, error) {
	in, err := h.lookUp(ctx, r, createdAt)
	if err != nil {
		return translate.Spec{}, err
	}
	if in.Runtime != in.Handler {
		in.Runtime = "" // The default is left to Docker, where a reload may have changed it.
	}
	return translate.SandboxSpec(in)
}

// lookUp finds all that translation needs, for either kind of holder.
func (h Pauses) lookUp(ctx context.Context, r *runtimeapi.RunPodSandboxRequest, createdAt int64) (in translate.SandboxInput, err error) {
	in = translate.SandboxInput{Config: r.GetConfig(), Handler: r.GetRuntimeHandler(), PauseImage: h.Images.Pause(), CreatedAt: createdAt}
	if _, refusal := h.Node().RuntimeForPod(in.Handler); refusal != nil {
		_ = h.Docker.Engine.Refresh(ctx) // Docker may have been reloaded a moment ago.
	}
	n := h.Node()
	if in.Runtime, err = n.RuntimeForPod(in.Handler); err != nil {
		return in, err
	}
	in.Features = n.FeaturesFor(in.Runtime)
	if in.CgroupParent, err = cgroup.DockerParent(n.Driver, in.Config.GetLinux().GetCgroupParent()); err != nil {
		return in, err
	}
	in.Seccomp, err = n.LoadProfiles(in.Config.GetLinux().GetSecurityContext())
	return in, err
}

// Start implements Holders.
func (h Pauses) Start(ctx context.Context, p *Pod, attach func(pid int) error) error {
	var pause *translate.Object
	err := h.Gate(ctx, p.ID, func() (err error) {
		pause, err = h.Docker.Start(ctx, p.ID)
		return err
	})
	if err != nil {
		return err
	} else if !pause.Running() {
		return errExitedAtOnce(pause.ExitCode)
	}
	return attach(pause.Pid)
}

// Stop implements Holders.
func (h Pauses) Stop(ctx context.Context, p *Pod) error { return h.Docker.Stop(ctx, p.ID, 0) }

// Remove implements Holders.
func (h Pauses) Remove(ctx context.Context, p *Pod) error { return h.Docker.Remove(ctx, p.ID) }

// Confirm implements Holders.
func (h Pauses) Confirm(ctx context.Context, id string) error {
	_, err := h.Docker.Mirror.Refresh(ctx, id)
	return err
}
