package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/internal/launch/trial"
	pb "github.com/dockshim/dockshim/proto"
)

// The kinds of holder, as --pod-holder names them.
const (
	ProcessHolder = "process"
	PauseHolder   = "pause"
)

func holderInfo(p *pb.TrialResult) *pb.HolderInfo {
	switch p.GetDockerRuntime() {
	case "":
		return &pb.HolderInfo{Kind: PauseHolder, Reason: p.GetProblem()}
	case wrapper.NamedRuntime:
		return &pb.HolderInfo{Kind: ProcessHolder, Reason: "the runc wrapper works, through Docker's daemon.json", UserNamespaces: p.GetUserNamespaces()}
	}
	return &pb.HolderInfo{Kind: ProcessHolder, Reason: "the runc wrapper works, from containerd's PATH", UserNamespaces: p.GetUserNamespaces()}
}

// checkHolder takes the daemon's result. Without one it can only look for obstacles, as a trial would change the node.
func checkHolder(daemon *docker.Daemon, config Config, p *pb.TrialResult) []*pb.Finding {
	const c check = "runtimes"
	n := &node.Node{Daemon: daemon}
	if kind := n.Sandboxer(n.DefaultRuntime); kind != "" {
		return []*pb.Finding{c.fail(fmt.Sprintf("Docker's default runtime %q is %s: every pod without a RuntimeClass is refused", n.DefaultRuntime, kind),
			`set "default-runtime": "runc" in /etc/docker/daemon.json, then systemctl reload docker`)}
	}
	var findings []*pb.Finding
	for _, name := range slices.Sorted(maps.Keys(n.Runtimes)) {
		if kind := n.Sandboxer(name); kind != "" {
			findings = append(findings, c.ok(fmt.Sprintf("%q is %s: Docker's own containers may use it, but a pod that names it is refused", name, kind)))
		}
	}
	return append(findings, checkWrapper(n, config, p)...)
}

func checkWrapper(n *node.Node, config Config, p *pb.TrialResult) []*pb.Finding {
	const c, users check = "pod holder", "user namespaces"
	if config.PauseContainers != "" {
		return []*pb.Finding{c.ok("pause containers: " + config.PauseContainers)}
	}
	p = cmp.Or(p, trial.Unsupported(n, n.PodsDefault()))
	if p == nil {
		return []*pb.Finding{c.ok("a process, if the runc wrapper passes the trial that dockshim makes when it starts")}
	} else if p.GetDockerRuntime() == "" {
		return []*pb.Finding{c.warn("pause containers, which start slower and have no user namespaces: "+p.GetProblem(),
			cmp.Or(p.GetRemedy(), "pods run all the same; set --pod-holder=pause if that is as it should be"))}
	}
	found := c.ok("a process: " + holderInfo(p).GetReason())
	if !p.GetUserNamespaces() {
		return []*pb.Finding{found, users.warn("pods with hostUsers: false are refused: "+p.GetUserNamespacesProblem(),
			"they need Linux 6.3 or later, user.max_user_namespaces above 0, and Docker's images on overlayfs")}
	}
	return []*pb.Finding{found, users.ok("pods may set hostUsers: false")}
}
