package firewall

import (
	"strings"
	"testing"
)

func TestTrace(t *testing.T) {
	const docker = `
		FORWARD -j DOCKER-USER
		FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
		FORWARD -o backend -j DOCKER
		FORWARD -i docker0 ! -o docker0 -j ACCEPT
		FORWARD -m comment --comment "not -j ACCEPT" -j KUBE-FORWARD
		DOCKER -d 172.17.0.2/32 -p tcp -m tcp --dport 80 -j ACCEPT
		KUBE-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT
		DOCKER-USER -j RETURN
		DOCKER-USER -j DROP
	`
	routed := Bridge{Name: "cni0", Gateway: "cni0"}
	ours := func(bridge Bridge) string {
		return "FORWARD " + jump + "\n" + ownChain + " " + strings.Join(wantedRules([]Bridge{bridge}, []string{"docker0", "backend"}, false), "\n"+ownChain+" ")
	}
	for _, c := range []struct {
		name, rules string
		bridge      Bridge
		want        Verdict
	}{
		{"Docker's alone", docker, routed, Verdict{}},
		{"ours", docker + ours(routed), routed, Verdict{Accepted: true, Rule: "-A DOCKSHIM-FORWARD -i cni0 -j ACCEPT"}},
		{"ours for another bridge", docker + ours(Bridge{Name: "old0", Gateway: "old0"}), routed, Verdict{}},
		{"a rejection before ours", "FORWARD -j REJECT --reject-with icmp-host-prohibited\n" + ours(routed), routed,
			Verdict{Rule: "-A FORWARD -j REJECT --reject-with icmp-host-prohibited"}},
		{"a drop of some traffic", "FORWARD -d 10.0.0.0/8 -j DROP\nFORWARD -i cni+ -j ACCEPT", routed, Verdict{Accepted: true, Rule: "-A FORWARD -i cni+ -j ACCEPT"}},
		{"a drop that some traffic escapes", "FORWARD -j MINE\nMINE -d 10.0.0.0/8 -j RETURN\nMINE -j DROP\nFORWARD ! -i eth0 -j ACCEPT", routed,
			Verdict{Accepted: true, Rule: "-A FORWARD ! -i eth0 -j ACCEPT"}},
		{"a subnet", docker + "FORWARD -s 10.88.0.0/16 -j ACCEPT", routed, Verdict{Unsure: true}},
		{"only to each other", docker + "FORWARD -i cni0 -o cni0 -j ACCEPT", routed, Verdict{}},
		{"no bridge", docker, Bridge{}, Verdict{}},
		{"an add-on", docker + "FORWARD -i cali+ -j ACCEPT", Bridge{}, Verdict{Unsure: true}},
	} {
		chains := map[string]chain{}
		for line := range strings.Lines(c.rules) {
			name, rule, _ := strings.Cut(strings.TrimSpace(line), " ")
			chains[name] = chain{drops: true, rules: append(chains[name].rules, rule)}
		}
		got, err := trace(func(name string) (chain, error) { return chains[name], nil }, c.bridge)
		if err != nil || got != c.want {
			t.Errorf("%s: got %+v, %v, want %+v", c.name, got, err, c.want)
		}
	}
}
