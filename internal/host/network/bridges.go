package network

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/containernetworking/cni/libcni"

	"github.com/dockshim/dockshim/internal/host/firewall"
)

const (
	// defaultBridge is the bridge plugin's.
	defaultBridge = "cni0"
	// firewallTimeout bounds a pod's wait for a stuck iptables. Its rules then come later.
	firewallTimeout = 10 * time.Second
)

// interfaceName leaves out what iptables would take for a wildcard or an option.
var interfaceName = regexp.MustCompile(`^\w[\w.-]{0,14}$`)

// KeepFirewall keeps the firewall's rules for pods until ctx ends.
func (n *Network) KeepFirewall(ctx context.Context) error { return n.firewall.Run(ctx) }

// bridges are those of the config in force, and of the configs that pods are still attached with.
func (n *Network) bridges() []firewall.Bridge {
	status := n.Status()
	bridges, seen := status.Bridges(), map[string]bool{}
	if status.Ready() {
		seen[string(status.list.Bytes)] = true
	}
	for _, attachment := range n.options.Attachments() {
		if attachment == nil || seen[string(attachment.GetConfig())] {
			continue
		}
		seen[string(attachment.GetConfig())] = true
		if list, err := storedList(attachment); err == nil {
			bridges = append(bridges, bridgesOf(list)...)
		}
	}
	slices.SortFunc(bridges, func(a, b firewall.Bridge) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Gateway, b.Gateway))
	})
	return slices.Compact(bridges)
}

// Bridges are those that the config has CNI's bridge plugin make. An add-on that only delegates to that plugin,
// as Flannel does, brings its own rules.
func (s Status) Bridges() []firewall.Bridge {
	if !s.Ready() {
		return nil
	}
	return bridgesOf(s.list)
}

// Uses reports whether the config has a plugin of this type.
func (s Status) Uses(pluginType string) bool {
	return s.Ready() && slices.ContainsFunc(s.list.Plugins, func(p *libcni.PluginConfig) bool { return p.Network.Type == pluginType })
}

func bridgesOf(list *libcni.NetworkConfigList) (bridges []firewall.Bridge) {
	for _, plugin := range list.Plugins {
		var config struct {
			Bridge                      string
			IsGateway, IsDefaultGateway bool
			VLAN                        int
		}
		if plugin.Network.Type != "bridge" || json.Unmarshal(plugin.Bytes, &config) != nil {
			continue
		}
		bridge := firewall.Bridge{Name: cmp.Or(config.Bridge, defaultBridge)}
		switch routed := config.IsGateway || config.IsDefaultGateway; {
		case routed && config.VLAN != 0:
			bridge.Gateway = fmt.Sprint(bridge.Name, ".", config.VLAN)
		case routed:
			bridge.Gateway = bridge.Name
		}
		if interfaceName.MatchString(cmp.Or(bridge.Gateway, bridge.Name)) {
			bridges = append(bridges, bridge)
		}
	}
	return bridges
}

// checkFirewall starts a check, which runs beside CNI's plugins, and returns the wait for it. So even the first
// pod of a bridge has its traffic from the start.
func (n *Network) checkFirewall(list *libcni.NetworkConfigList) (wait func(context.Context)) {
	if len(bridgesOf(list)) == 0 {
		return func(context.Context) {}
	}
	checked := n.firewall.Check()
	return func(ctx context.Context) {
		select {
		case <-checked:
		case <-ctx.Done():
		case <-time.After(firewallTimeout):
		}
	}
}
