package pod

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/containerd/errdefs"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/prometheus/procfs"
	"google.golang.org/protobuf/proto"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

// A pod's containers get the runtime that the pod began with. If Docker has lost that one, as when NVIDIA's
// installer stops, a pod that only had it as the default moves to today's default. Any other pod is refused.

func (h holders) Placement(ctx context.Context, p *Pod) (*pb.Placement, error) {
	if p.GVisor() != nil { // Its sandbox has begun with that runsc, whatever Docker has now.
		return p.Placement, nil
	}
	placement, err := h.withRuntime(ctx, p)
	if trial := placement.GetTrial(); trial != nil && placement.GetLauncher() != h.launcherFor(trial) {
		placement = proto.CloneOf(placement)
		placement.Launcher = h.launcherFor(trial)
	}
	return placement, err
}

func (h holders) withRuntime(ctx context.Context, p *Pod) (*pb.Placement, error) {
	began := p.Placement.GetRuntime()
	if began == "" || h.node().HasRuntime(began) {
		return p.Placement, nil
	}
	// Docker may have been reloaded a moment ago.
	if err := h.engine.Refresh(ctx); err != nil {
		return nil, err
	}
	n, handler := h.node(), p.Sandbox.GetRuntimeHandler()
	switch {
	case n.HasRuntime(began):
		return p.Placement, nil
	case handler == began || handler != "" && handler != node.DockerHandler:
		return nil, errRuntimeGone(p, "its RuntimeClass names it")
	case p.Placement.GetDockerHasFiles():
		return nil, errRuntimeGone(p, "cri-dockerd kept no record of whether a RuntimeClass named it")
	case mayBeSandboxed(n, p):
		return nil, errRuntimeGone(p, "it may have isolated the pod in a way that the default runtime does not")
	}
	runtime, err := n.RuntimeForPod("")
	if err != nil {
		return nil, err
	} else if n.Sandboxer(runtime) != "" {
		return nil, errRuntimeGone(p, "the default runtime is now "+n.Sandboxer(runtime))
	}
	moved := proto.CloneOf(p.Placement)
	moved.Runtime = runtime
	if moved.Trial != nil {
		moved.Trial, err = h.requireTrial(ctx, p, runtime)
	}
	return moved, err
}

// requireTrial lets a pod that depends on a trial move only to a runtime that has passed it too.
func (h holders) requireTrial(ctx context.Context, p *Pod, runtime string) (*pb.TrialResult, error) {
	trial, err := h.trials.Await(ctx, runtime)
	switch {
	case err != nil:
		return nil, err
	case trial.GetDockerRuntime() == "":
		return nil, errRuntimeGone(p, "the default runtime cannot join the pod: "+trial.GetProblem())
	case translate.PodUsers(p.Sandbox) != nil && !trial.GetUserNamespaces():
		return nil, errRuntimeGone(p, "the default runtime cannot join its user namespace: "+trial.GetUserNamespacesProblem())
	}
	return trial, nil
}

func errRuntimeGone(p *Pod, why string) error {
	return fmt.Errorf("the pod's runtime %q is no longer one of Docker's, and %s; put it back in daemon.json, or delete the pod: %w",
		p.Placement.GetRuntime(), why, errdefs.ErrFailedPrecondition)
}

// mayBeSandboxed asks the kernel, since only the name is left of the pod's runtime. Under one with a kernel of its
// own, the process that Docker reports is not the pause program. Under one such as Sysbox, it has other users.
func mayBeSandboxed(n *node.Node, p *Pod) bool {
	if p.HasProcess() {
		return false // The trial showed that its runtime joins the holder's namespaces.
	} else if n.Sandboxer(p.Placement.GetRuntime()) != "" || !n.SharesPIDs {
		return true
	}
	process, err := procfs.NewProc(p.Holder.Pid)
	if err != nil {
		return true
	}
	command, _ := process.CmdLine()
	theirs, _ := os.Readlink(oci.NamespacePath(process.PID, specs.UserNamespace))
	ours, _ := os.Readlink(oci.NamespacePath(os.Getpid(), specs.UserNamespace))
	return len(command) == 0 || filepath.Base(command[0]) != "pause" || theirs != ours
}
