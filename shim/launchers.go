package shim

import (
	"context"
	"errors"
	"os"
	"slices"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/internal/host/proc"
	"github.com/dockshim/dockshim/internal/launch/monitored"
	"github.com/dockshim/dockshim/internal/launch/plain"
	"github.com/dockshim/dockshim/internal/launch/wrapped"
	pb "github.com/dockshim/dockshim/proto"
)

// monitorOOMScore is below that of any pod.
const monitorOOMScore = "-999"

// openLaunchers lists the ways in which a container can be run.
func (s *Shim) openLaunchers() map[pb.Launcher]container.Launcher {
	direct := plain.New(s.engine, s.mirror, s.logs, s.node)
	s.monitored = monitored.New(monitored.Options{
		Plain: direct, Docker: s.mirror, Monitors: s.monitors, Node: s.node, StateDir: s.config.StateDir, Unreached: s.trials.Invalidate,
	})
	return map[pb.Launcher]container.Launcher{
		pb.Launcher_MONITORED: s.monitored, pb.Launcher_WRAPPED: wrapped.New(s.monitored, direct, s.logs), pb.Launcher_PLAIN: direct,
	}
}

// shelterMonitor keeps a new monitor from the OOM killer, and from whatever stops or limits dockshim.
func shelterMonitor(group *cgroup.MonitorsCgroup) func(ctx context.Context, pid int) error {
	return func(ctx context.Context, pid int) error {
		_ = os.WriteFile(proc.Path(pid, "oom_score_adj"), []byte(monitorOOMScore), 0) // Without CAP_SYS_RESOURCE it keeps ours.
		return group.Add(ctx, pid)
	}
}

// Trial says whether new pods on the default runtime get a monitor. It returns nil while that is unknown.
func (s *Shim) Trial() *pb.TrialResult {
	if n := s.node(); n != nil {
		return s.trials.Latest(n, "")
	}
	return nil
}

// untried is set until the node's features are known. The kubelet reads them only from a runtime that is
// ready, and starts no pod before. So after a boot it never refuses a pod a feature that is still on trial.
func (s *Shim) untried() error {
	if calls.IsClosed(s.trials.Known()) {
		return nil
	}
	return errors.New("the first trial of Docker's runtimes has not ended")
}

// handlers starts with the default one, which has no name.
func (s *Shim) handlers(n *node.Node) []*runtimeapi.RuntimeHandler {
	lacksMonitor := func(name string) bool {
		runtime, _ := n.Runtime("", name)
		return n.Sandboxer(runtime) == node.GVisor && s.trials.Latest(n, name).GetDockerRuntime() == ""
	}
	return mapped(slices.DeleteFunc(n.Handlers(), lacksMonitor), func(name string) *runtimeapi.RuntimeHandler {
		runtime, _ := n.Runtime("", name)
		features := &runtimeapi.RuntimeHandlerFeatures{RecursiveReadOnlyMounts: n.RecursiveReadOnly(runtime)}
		if trial := s.trials.Latest(n, name); trial.GetDockerRuntime() != "" {
			features.RecursiveReadOnlyMounts, features.UserNamespaces = trial.GetRecursiveReadOnly(), trial.GetUserNamespaces() && s.config.PausePods != pod.PauseForAll
		}
		return &runtimeapi.RuntimeHandler{Name: name, Features: features}
	})
}
