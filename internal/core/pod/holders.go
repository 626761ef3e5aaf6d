package pod

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/wrapper"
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
	// Choose returns a new pod's placement, with its launcher.
	Choose(ctx context.Context, p *Pod) (*pb.Placement, error)
	// Start calls attach as soon as the namespaces exist, and may finish its own work meanwhile.
	Start(ctx context.Context, p *Pod, attach func(pid int) error) error
	Stop(ctx context.Context, p *Pod) error
	Remove(ctx context.Context, p *Pod) error
	// Confirm looks at a holder now.
	Confirm(ctx context.Context, id string) error
	// Placement says where a ready pod's next container goes. Its runtime may differ from the one on record.
	Placement(ctx context.Context, p *Pod) (*pb.Placement, error)
}

// Monitors are the processes that run pods' containers.
type Monitors interface {
	// Prestart doesn't wait, so that the monitor starts while Docker creates the first container.
	Prestart(podID string, holderPID int)
}

// Trials say whether the monitor works with one of Docker's runtimes.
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
	Monitors  Monitors
	Watcher   Watcher
	Processes *Processes
	PausePods PausePods
}

// PausePods says which new pods get a pause container even where the trial passed.
type PausePods int

// The choices.
const (
	PauseForNone PausePods = iota
	// PauseForSystem is for the pods on the node's network in kube-system. Installers restart those by removing their pause containers.
	PauseForSystem
	PauseForAll
)

func (which PausePods) include(config *runtimeapi.PodSandboxConfig) bool {
	namespaces := config.GetLinux().GetSecurityContext().GetNamespaceOptions()
	// A pause container can't have a user namespace, and no installer's pod asks for one.
	isSystem := config.GetMetadata().GetNamespace() == "kube-system" && namespaces.GetNetwork() == runtimeapi.NamespaceMode_NODE && !translate.OwnUsers(namespaces)
	return which == PauseForAll || which == PauseForSystem && isSystem
}

// holders are those of a node, where pods of both kinds live side by side.
type holders struct {
	engine    *docker.Client
	node      func() *node.Node
	trials    Trials
	monitors  Monitors
	pauses    pauses
	processes *Processes
	pausePods PausePods
}

// NewHolders returns the Holders of a real node.
func NewHolders(o HolderOptions) Holders {
	return holders{o.Engine, o.Node, o.Trials, o.Monitors, pauses{o.Engine, o.Docker, o.Images, o.Watcher}, o.Processes, o.PausePods}
}

// Create makes the one choice of a pod's holder. Only edits can put a container in the
// namespaces of a process, so where the trial has failed the pod gets a pause container.
func (h holders) Create(ctx context.Context, r *runtimeapi.RunPodSandboxRequest, createdAt int64, makeRoom func(id string) error) (string, error) {
	in, err := h.lookUp(ctx, r, createdAt)
	if err != nil {
		return "", err
	}
	trial, err := h.trials.Await(ctx, in.Runtime)
	if err != nil {
		return "", err
	}
	if h.node().Sandboxer(in.Runtime) == node.GVisor {
		return h.createForGVisor(in, trial)
	} else if h.pausePods.include(in.Config) || trial.GetDockerRuntime() == "" {
		return h.pauses.create(ctx, in, makeRoom)
	}
	return h.processes.create(in, h.launcherFor(trial), trial)
}

// Choose completes the placement of a pause container, whose runtime may have been left to Docker.
func (h holders) Choose(ctx context.Context, p *Pod) (*pb.Placement, error) {
	if p.HasProcess() || h.pausePods == PauseForNone {
		return p.Placement, nil
	}
	trial, err := h.trials.Await(ctx, p.Placement.GetRuntime())
	if trial.GetDockerRuntime() == "" {
		return p.Placement, err
	}
	placement := proto.CloneOf(p.Placement)
	placement.Launcher, placement.Trial = h.launcherFor(trial), trial
	return placement, nil
}

// launcherFor goes by Docker as it is now, since a pod may outlive a change of Docker's version.
func (h holders) launcherFor(trial *pb.TrialResult) pb.Launcher {
	if h.node().WrapperName(trial.GetDockerRuntime()) == wrapper.ShimRuntime {
		return pb.Launcher_MONITORED
	}
	return pb.Launcher_WRAPPED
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
	withMonitor := func(pid int) error {
		err := attach(pid)
		if err == nil && p.Placement.GetTrial() != nil {
			h.monitors.Prestart(p.ID, pid)
		}
		return err
	}
	if p.HasProcess() {
		return h.processes.start(ctx, p.ID, withMonitor)
	}
	return h.pauses.start(ctx, p, withMonitor)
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
