package doctor

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/host/firewall"
	"github.com/dockshim/dockshim/internal/host/network"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

const forwarding check = "forwarding"

// checkForwarding reports the worst of the firewall's tables.
func checkForwarding(config Config) *pb.Finding {
	const remedy = "run as root, and install iptables, which host ports need"
	if _, err := exec.LookPath("iptables"); err != nil {
		return forwarding.warn("cannot run iptables: "+err.Error(), remedy)
	}
	cni := network.New(network.Options{ConfDir: config.CNIConfDir, BinDirs: config.CNIBinDirs}).Status()
	pods := podNetwork{ownRules: cni.Uses("firewall")}
	if bridges := cni.Bridges(); len(bridges) > 0 {
		pods.bridge = bridges[0]
	}
	traced := make(chan *pb.Finding, 1)
	go func() {
		verdicts, err := firewall.Trace(pods.bridge)
		finding := judgeForwarding(verdicts, pods, config)
		if err != nil && finding.GetLevel() == pb.Finding_OK {
			finding = forwarding.warn("cannot read the firewall: "+err.Error(), remedy)
		}
		traced <- finding
	}()
	select {
	case finding := <-traced:
		return finding
	case <-time.After(checkTimeout):
		return forwarding.warn("iptables does not answer", "end the program that holds /run/xtables.lock")
	}
}

// podNetwork is what the firewall's verdicts are judged by.
type podNetwork struct {
	bridge   firewall.Bridge // The zero value if there is none.
	ownRules bool            // A plugin adds rules for each pod.
}

func judgeForwarding(verdicts []firewall.Verdict, pods podNetwork, config Config) *pb.Finding {
	worst := forwarding.ok("the FORWARD policy is ACCEPT")
	for _, verdict := range verdicts {
		switch {
		case !verdict.Accepted:
			if finding := judgeDrop(verdict, pods, config); finding.GetLevel() > worst.GetLevel() {
				worst = finding
			}
		case verdict.Rule != "" && worst.GetLevel() == pb.Finding_OK:
			worst = forwarding.ok(fmt.Sprintf("pods' traffic is let out by %s %s", verdict.Table, verdict.Rule))
		}
	}
	return worst
}

func judgeDrop(verdict firewall.Verdict, pods podNetwork, config Config) *pb.Finding {
	cause := "the FORWARD policy of " + verdict.Table + " is DROP"
	remedy := "accept the pods' traffic in the FORWARD chain of " + verdict.Table
	switch {
	case verdict.Rule != "":
		cause, remedy = fmt.Sprintf("%s has the rule %s", verdict.Table, verdict.Rule), "delete that rule, or accept the pods' traffic before it"
	case pods.bridge.Name == "":
		remedy += `, or add CNI's "firewall" plugin to the config, unless the network add-on has rules of its own`
	case !config.PodForwarding:
		remedy = "run dockshim without --pod-forwarding=false, or " + remedy
	case config.Trial == nil:
		return forwarding.warn(cause+", and dockshim's rules for pods are not there", "start dockshim, which adds them wherever Docker manages the firewall")
	default:
		remedy += `: dockshim does so only where Docker manages the firewall with iptables, and logs any failure`
	}
	// Only a routed bridge is known well enough to be sure, and few pods depend on IPv6 alone.
	if verdict.Unsure || verdict.IPv6 || pods.ownRules || pods.bridge.Gateway == "" {
		return forwarding.warn(cause+": pods reach only their node, unless another rule accepts their traffic", remedy)
	}
	return forwarding.fail(cause+": pods reach only their node", remedy)
}

// checkHostPorts finds a container that took a port after a pod did. A pod that comes second is refused.
func checkHostPorts(ctx context.Context, engine *docker.Client, stateDir string) *pb.Finding {
	const c check = "host ports"
	published, err := engine.PublishedPorts(ctx)
	if err != nil {
		return c.warn(err.Error(), "see that docker ps answers")
	}
	var clashes []string
	for _, record := range records.Peek[*pb.SandboxRecord](filepath.Join(stateDir, "sandboxes")) {
		for _, port := range network.AttachedHostPorts(record.GetAttachment()) {
			if holder, held := port.HeldBy(published); held {
				metadata := record.GetSandbox().GetMetadata()
				clashes = append(clashes, fmt.Sprintf("pod %s/%s and Docker container %q both have %s", metadata.GetNamespace(), metadata.GetName(), holder.Container, port))
			}
		}
	}
	if len(clashes) == 0 {
		return c.ok("no pod shares one with a Docker container")
	}
	slices.Sort(clashes)
	return c.warn(strings.Join(clashes, "; ")+": only one gets the traffic", "stop the container, or give one of the two another port")
}
