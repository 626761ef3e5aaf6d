package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/core/pod"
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

const (
	pauseForAll    = "--pod-holder=pause asks for them"
	pauseForSystem = "; host-network pods in kube-system get pause containers, as --pod-infra-container-image is given without --pod-holder=process"
)

func holderInfo(config Config, p *pb.TrialResult) *pb.HolderInfo {
	info := &pb.HolderInfo{Kind: ProcessHolder, UserNamespaces: p.GetUserNamespaces()}
	switch p.GetDockerRuntime() {
	case "":
		info = &pb.HolderInfo{Kind: PauseHolder, Reason: p.GetProblem(), Monitor: "none: " + p.GetProblem()}
	case wrapper.NamedRuntime:
		info.Reason, info.Monitor = "the trial passed, through Docker's daemon.json", "writes logs and runs execs; exit codes come from Docker"
	default:
		info.Reason, info.Monitor = "the trial passed, from containerd's PATH", "writes logs, runs execs and saves exit codes"
	}
	if config.PausePods == pod.PauseForAll {
		return &pb.HolderInfo{Kind: PauseHolder, Reason: pauseForAll, Monitor: info.GetMonitor()}
	} else if config.PausePods == pod.PauseForSystem && info.GetKind() == ProcessHolder {
		info.Reason += pauseForSystem
	}
	return info
}

// checkHolder takes the daemon's result. Without one it can only look for obstacles, as a trial would change the node.
func checkHolder(daemon *docker.Daemon, config Config, p *pb.TrialResult) []*pb.Finding {
	const c check = "runtimes"
	n := &node.Node{Daemon: daemon}
	const toRunc = `set "default-runtime": "runc" in /etc/docker/daemon.json, then systemctl reload docker`
	var findings []*pb.Finding
	if why := n.WhyNoPods(n.DefaultRuntime); why != "" {
		return []*pb.Finding{c.fail(fmt.Sprintf("Docker's default runtime %q is %s: every pod without a RuntimeClass is refused", n.DefaultRuntime, why), toRunc)}
	} else if n.Sandboxer(n.DefaultRuntime) == node.GVisor {
		findings = append(findings, c.warn(fmt.Sprintf("Docker's default runtime %q is gVisor, so pods on the node's network, such as kube-proxy, are refused", n.DefaultRuntime), toRunc))
	}
	for _, name := range slices.Sorted(maps.Keys(n.Runtimes)) {
		if why := n.WhyNoPods(name); why != "" {
			findings = append(findings, c.ok(fmt.Sprintf("%q is %s: Docker's own containers may use it, but a pod that names it is refused", name, why)))
		}
	}
	return append(findings, checkTrial(n, config, p)...)
}

func checkTrial(n *node.Node, config Config, p *pb.TrialResult) []*pb.Finding {
	const c, monitor, users, logs check = "pod holder", "pod monitor", "user namespaces", "log driver"
	if config.NoMonitor != "" {
		return []*pb.Finding{c.ok("pause containers: " + config.NoMonitor)}
	}
	p = cmp.Or(p, trial.Unsupported(n, n.PodsDefault()))
	switch {
	case p == nil && config.PausePods == pod.PauseForAll:
		return []*pb.Finding{c.ok("pause containers: " + pauseForAll)}
	case p == nil:
		return []*pb.Finding{c.ok("a process, if the trial passes that dockshim makes when it starts")}
	case p.GetDockerRuntime() == "":
		return []*pb.Finding{c.warn("pause containers and no monitors, so pods start slower, have no user namespaces, and can lose log lines: "+p.GetProblem(),
			cmp.Or(p.GetRemedy(), "pods run all the same; set --pod-monitor=false if that is as it should be"))}
	}
	info := holderInfo(config, p)
	findings := []*pb.Finding{c.ok("a process: " + info.GetReason()), monitor.ok(info.GetMonitor())}
	switch {
	case config.PausePods == pod.PauseForAll:
		findings[0] = c.ok("pause containers: " + pauseForAll)
	case p.GetUserNamespaces():
		findings = append(findings, users.ok("pods may set hostUsers: false"))
	default:
		findings = append(findings, users.warn("pods with hostUsers: false are refused: "+p.GetUserNamespacesProblem(),
			"they need Linux 6.3 or later, user.max_user_namespaces above 0, and Docker's images on overlayfs"))
	}
	if problem := p.GetLogDriverProblem(); problem != "" {
		findings = append(findings, logs.warn("Docker's default log driver gets no output from pods: "+problem, "once it works, systemctl reload docker"))
	}
	return findings
}
