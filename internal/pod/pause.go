package pod

import (
	"context"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/cgroup"
	"github.com/dockshim/dockshim/internal/image"
	"github.com/dockshim/dockshim/internal/mirror"
	"github.com/dockshim/dockshim/internal/node"
	"github.com/dockshim/dockshim/internal/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// Pauses are the Holders that are pause containers. Such a sandbox has its container's id.
type Pauses struct {
	Docker mirror.Writer
	Images *image.Store
	Node   func() *node.Node
}

// Describe turns what the mirror shows of a pause container into what Store.Observe takes.
func (h Pauses) Describe(o *translate.Object) *Holder {
	if o == nil {
		return nil
	}
	holder := &Holder{Facts: o.Facts, Cgroup: h.Node().CgroupOf(o), Sandbox: o.Sandbox}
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

func (h Pauses) plan(ctx context.Context, r *runtimeapi.RunPodSandboxRequest, createdAt int64) (spec translate.Spec, err error) {
	in := translate.SandboxInput{Config: r.GetConfig(), Handler: r.GetRuntimeHandler(), PauseImage: h.Images.Pause(), CreatedAt: createdAt}
	if _, unknown := h.Node().Runtime("", in.Handler); unknown != nil {
		_, _ = h.Docker.Engine.Connect(ctx) // Docker may have been reloaded a moment ago.
	}
	n := h.Node()
	runtime, err := n.Runtime("runtime_handler", in.Handler)
	if err != nil {
		return spec, err
	}
	// The default is left to Docker, where a reload may have changed it.
	if in.Node = n.For(runtime); runtime == in.Handler {
		in.Runtime = runtime
	}
	if in.CgroupParent, err = cgroup.DockerParent(n.Driver, in.Config.GetLinux().GetCgroupParent()); err != nil {
		return spec, err
	}
	if in.Seccomp, err = n.LoadProfiles(in.Config.GetLinux().GetSecurityContext()); err != nil {
		return spec, err
	}
	return translate.SandboxSpec(in)
}

// Start implements Holders.
func (h Pauses) Start(ctx context.Context, id string) error {
	_, err := h.Docker.Start(ctx, id)
	return err
}

// Stop implements Holders.
func (h Pauses) Stop(ctx context.Context, id string) error { return h.Docker.Stop(ctx, id, 0) }

// Remove implements Holders.
func (h Pauses) Remove(ctx context.Context, id string) error { return h.Docker.Remove(ctx, id) }

// Confirm implements Holders.
func (h Pauses) Confirm(ctx context.Context, id string) error {
	_, err := h.Docker.Mirror.Refresh(ctx, id)
	return err
}
