package trial

import (
	"fmt"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

// Entry is how a Docker before 23 is told of the wrapper.
const Entry = `"runtimes": {"` + wrapper.NamedRuntime + `": {"path": "` + wrapper.Path + `"}}`

// Unsupported says what in Docker's settings rules monitors out, or returns nil.
func Unsupported(n *node.Node, runtime string) *pb.TrialResult {
	switch {
	case n.IsWrapper(runtime):
		return &pb.TrialResult{Problem: fmt.Sprintf("the runtime %q is the runc wrapper itself", runtime)}
	case n.WhyNoPods(runtime) != "":
		return &pb.TrialResult{Problem: fmt.Sprintf("the runtime %q is %s", runtime, n.WhyNoPods(runtime))}
	case len(n.Runtimes[runtime].Command) == 0:
		return &pb.TrialResult{Problem: fmt.Sprintf("the runtime %q is a containerd shim, with no runc to stand in for", runtime)}
	case n.SELinux:
		return &pb.TrialResult{Problem: "Docker uses SELinux, and takes a pod's label from its pause container"}
	case n.UsernsRemap || !n.SharesPIDs:
		return &pb.TrialResult{Problem: "dockerd doesn't share dockshim's users and processes"}
	case len(runtimeNames(n)) == 0:
		return &pb.TrialResult{
			Problem: "this Docker must be told of the runc wrapper",
			Remedy:  "add " + Entry + " to /etc/docker/daemon.json, then systemctl reload docker",
		}
	}
	return nil
}

// runtimeNames are the names under which this Docker may know the wrapper, the better one first.
func runtimeNames(n *node.Node) (names []string) {
	if n.FindsShims {
		names = append(names, wrapper.ShimRuntime)
	}
	if n.IsWrapper(wrapper.NamedRuntime) {
		names = append(names, wrapper.NamedRuntime)
	}
	return names
}

// standIn is the runtime whose trial counts for another. gVisor has none of its own: runc's shows that Docker
// reaches the monitor, and each pod's sandbox is started before the pod is ready.
func standIn(n *node.Node, runtime string) string {
	if n.Sandboxer(runtime) == node.GVisor {
		return oci.Runc
	}
	return runtime
}

// fromStandIn takes from such a result what doesn't carry over.
func fromStandIn(n *node.Node, runtime string, result *pb.TrialResult) *pb.TrialResult {
	switch {
	case standIn(n, runtime) == runtime || result.GetDockerRuntime() == "":
		return result
	case result.GetDockerRuntime() != wrapper.ShimRuntime:
		return &pb.TrialResult{Problem: "containerd does not find dockshim's shim binary"}
	}
	return &pb.TrialResult{DockerRuntime: wrapper.ShimRuntime, ShmSize: result.GetShmSize(), LogDriverProblem: result.GetLogDriverProblem()}
}
