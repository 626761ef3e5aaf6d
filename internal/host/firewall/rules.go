// Package firewall lets pods through the FORWARD policy of DROP that dockerd sets. Pods of a bridge network get
// what Docker gives its own containers: traffic out and to each other, replies, and their published ports.
//
//   - The rules are in one chain of ours, and FORWARD jumps to it last. So they only ever overrule the policy.
//   - A table whose policy is ACCEPT gets nothing. Nor does a node whose firewall Docker doesn't manage.
//   - iptables is run only when the kernel shows a change, so neither a pod's start nor an idle node pays for it.
package firewall

import (
	"fmt"
	"slices"
)

const (
	forwardChain = "FORWARD"
	ownChain     = "DOCKSHIM-FORWARD"
	jump         = "-j " + ownChain

	// dockerChain is there wherever Docker manages the firewall.
	dockerChain = "DOCKER"
	// dockerForwardChain has the rules for each network that, before Docker 28, were in FORWARD.
	dockerForwardChain = "DOCKER-FORWARD"
	// isolationChain is how an older Docker keeps its networks apart. Docker 29 drops such traffic before our turn.
	isolationChain = "DOCKER-ISOLATION-STAGE-2"
)

// Bridge is a Linux bridge that pods are attached to.
type Bridge struct {
	Name string
	// Gateway is the interface through which the node routes for the pods: the bridge, or that of their VLAN.
	// It is empty if the node only switches their traffic, as on a bridge that it shares with its LAN.
	Gateway string
}

// wantedRules are those of our chain, spelled as iptables prints them.
func wantedRules(pods []Bridge, dockerBridges []string, hasIsolationChain bool) []string {
	var rules []string
	add := func(format string, names ...any) {
		if rule := fmt.Sprintf(format, names...); !slices.Contains(rules, rule) {
			rules = append(rules, rule)
		}
	}
	// Docker's own chain knows of a new network before we do. Ours still hold once that chain is flushed.
	if hasIsolationChain {
		add("-j %s", isolationChain)
	}
	for _, name := range slices.Sorted(slices.Values(dockerBridges)) {
		add("-o %s -j RETURN", name)
	}
	for _, bridge := range pods {
		if bridge.Gateway != "" {
			add("-i %s -j ACCEPT", bridge.Gateway)
			add("-o %s -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT", bridge.Gateway)
		}
		// Such a bridge may have a port that leads outside, and what comes in there is no pod's.
		if bridge.Gateway != bridge.Name {
			add("-i %[1]s -o %[1]s -m physdev --physdev-in veth+ -j ACCEPT", bridge.Name)
			// IPv6 finds its neighbours with untracked packets.
			add("-i %[1]s -o %[1]s -m conntrack --ctstate RELATED,ESTABLISHED,UNTRACKED -j ACCEPT", bridge.Name)
		}
	}
	return rules
}
