package pod

import (
	"context"
	"errors"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/mirror"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

// Holders make and end the processes that hold pods' namespaces. Each method returns only once Store.Observe
// has been told of its effect. Stop and Remove succeed for a holder that is gone.
type Holders interface {
	// Create returns the new sandbox's id. If it meets a holder from an earlier try, it calls makeRoom, which may refuse.
	Create(ctx context.Context, r *runtimeapi.RunPodSandboxRequest, createdAt int64, makeRoom func(id string) error) (string, error)
	// Start calls attach as soon as the namespaces exist, and may finish its own work meanwhile.
	Start(ctx context.Context, p *Pod, attach func(pid int) error) error
	Stop(ctx context.Context, p *Pod) error
	Remove(ctx context.Context, p *Pod) error
	// Confirm looks at a holder now.
	Confirm(ctx context.Context, id string) error
	// Placement says where a ready pod's next container goes. Its runtime may differ from the one on record.
	Placement(ctx context.Context, p *Pod) (*pb.Placement, error)
}

// Trials say whether the wrapper works with one of Docker's runtimes.
type Trials interface {
	Await(ctx context.Context, runtime string) (*pb.TrialResult, error)
}

// HolderOptions are what a node's Holders work with.
type HolderOptions struct {
	Engine    *docker.Client
	Docker    *mirror.Mirror
	Node      func() *node.Node
	Images    *image.Store
	Trials    Trials
	Watcher   Watcher
	Processes *Processes
}

// holders are those of a node, where pods of both kinds live side by side.
type holders struct {
	engine    *docker.Client
	node      func() *node.Node
	trials    Trials
	pauses    pauses
	processes *Processes
}

// NewHolders returns the Holders of a real node.
func NewHolders(o HolderOptions) Holders {
	return holders{o.Engine, o.Node, o.Trials, pauses{o.Docker, o.Images, o.Watcher}, o.Processes}
}

// Create makes the one choice of a pod's holder and launcher. Only the wrapper can put a container in the
// namespaces of a process, so where it doesn't work the pod gets a pause container.
func (h holders) Create(ctx context.Context, r *runtimeapi.RunPodSandboxRequest, createdAt int64, makeRoom func(id string) error) (string, error) {
	in, err := h.lookUp(ctx, r, createdAt)
	if err != nil {
		return "", err
	}
	trial, err := h.trials.Await(ctx, in.Runtime)
	if err != nil {
		return "", err
	}
	if trial.GetDockerRuntime() == "" {
		return h.pauses.create(ctx, in, makeRoom)
	}
	return h.processes.create(in, pb.Launcher_WRAPPED, trial)
}

// lookUp finds all that translation needs, for either kind of holder.
func (h holders) lookUp(ctx context.Context, r *runtimeapi.RunPodSandboxRequest, createdAt int64) (in translate.SandboxInput, err error) {
	in = translate.SandboxInput{Config: r.GetConfig(), Handler: r.GetRuntimeHandler(), PauseImage: h.pauses.images.Pause(), CreatedAt: createdAt}
	if _, refusal := h.node().RuntimeForPod(in.Handler); refusal != nil {
		_ = h.engine.Refresh(ctx) // Docker may have been reloaded a moment ago.
	}
	n := h.node()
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

func (h holders) Start(ctx context.Context, p *Pod, attach func(pid int) error) error {
	if p.HasProcess() {
		return h.processes.start(ctx, p.ID, attach)
	}
	return h.pauses.start(ctx, p, attach)
}

func (h holders) Stop(ctx context.Context, p *Pod) error {
	return byKind(ctx, p, h.processes.stop, h.pauses.stop)
}

func (h holders) Remove(ctx context.Context, p *Pod) error {
	return byKind(ctx, p, h.processes.remove, h.pauses.remove)
}

// Confirm is only ever needed for a pause container.
func (h holders) Confirm(ctx context.Context, id string) error {
	_, err := h.pauses.docker.Refresh(ctx, id)
	return err
}

// byKind tries both kinds on a pod of which nothing is known.
func byKind(ctx context.Context, p *Pod, process, pause func(context.Context, *Pod) error) error {
	switch {
	case p.HasProcess():
		return process(ctx, p)
	case p.Placement != nil || p.Holder != nil:
		return pause(ctx, p)
	}
	return errors.Join(process(ctx, p), pause(ctx, p))
}
