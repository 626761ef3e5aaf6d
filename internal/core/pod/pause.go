package pod

import (
	"context"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/mirror"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

// pauses are the holders that are pause containers. Such a sandbox has its container's id.
type pauses struct {
	engine  *docker.Client
	docker  *mirror.Mirror
	images  *image.Store
	watcher Watcher
}

// DescribePause turns what the mirror shows of a pause container into what Store.Observe takes.
func DescribePause(n *node.Node, o *translate.Object) *Holder {
	if o == nil {
		return nil
	}
	holder := &Holder{State: o.State, Cgroup: n.CgroupOf(o), Sandbox: o.Sandbox}
	if !o.Unconfirmed {
		holder.Placement = &pb.Placement{
			Launcher: pb.Launcher_PLAIN, PauseId: o.ID, CgroupParent: o.CgroupParent, Runtime: o.Runtime,
			Hostname: o.Hostname, HostUts: o.HostUTS, MountLabel: o.MountLabel, DockerHasFiles: o.Adopted,
		}
	}
	return holder
}

// create looks for the pause image only when Docker says that it is missing, or it must be verified.
func (h pauses) create(ctx context.Context, in translate.SandboxInput, makeRoom func(id string) error) (string, error) {
	if in.Runtime != in.Handler {
		in.Runtime = "" // The default is left to Docker, where a reload may have changed it.
	}
	spec, err := translate.SandboxSpec(in)
	if err != nil {
		return "", err
	}
	if h.images.Verifies() {
		if spec.Config.Image, err = h.images.EnsurePause(ctx); err != nil {
			return "", err
		}
	}
	create := func() (*translate.Object, error) {
		return h.docker.Create(ctx, spec, func(namesake *translate.Object) error { return makeRoom(namesake.ID) })
	}
	pause, err := create()
	if errdefs.IsNotFound(err) {
		if spec.Config.Image, err = h.images.EnsurePause(ctx); err == nil {
			pause, err = create()
		}
	}
	if err != nil {
		return "", err
	}
	return pause.ID, nil
}

func (h pauses) start(ctx context.Context, p *Pod, attach func(pid int) error) error {
	made := h.watcher.AwaitRecord(ctx, p.ID)
	err := h.docker.Start(ctx, p.ID)
	made()
	switch pause := h.docker.LastKnown().Get(p.ID); {
	case err != nil:
		return err
	case pause == nil:
		return errRemovedMeanwhile(p.ID)
	case !pause.Running():
		return errExitedAtOnce(pause.ExitCode)
	default:
		return attach(pause.Pid)
	}
}

func (h pauses) stop(ctx context.Context, p *Pod) error {
	return h.docker.Stop(ctx, p.ID, 0, func(ctx context.Context, signal string) error { return h.engine.SignalContainer(ctx, p.ID, signal) })
}

func (h pauses) remove(ctx context.Context, p *Pod) error { return h.docker.Remove(ctx, p.ID) }
