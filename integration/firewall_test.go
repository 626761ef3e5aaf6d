//go:build integration

package integration

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"
	"golang.org/x/sync/errgroup"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/proto"
)

const (
	podChain = "DOCKSHIM-FORWARD"
	// The outside is a namespace in the node, which routes everything through it, as a neighbour on its LAN can.
	outside                = "/var/run/netns/outside"
	outsideV4, outsideV6   = "198.51.100.2", "2001:db8::2"
	nodeSideV4, nodeSideV6 = "198.51.100.1", "2001:db8::1"
)

// A closedNode is one whose dockerd has set the FORWARD policy to DROP, with one of iptables' back ends.
type closedNode struct {
	backEnd string
	confDir string
	flags   []string
	runs    string // A file that gets a line each time that the first dockshim runs iptables.
}

func closeNode(t *testing.T, backEnd string) *closedNode {
	n := &closedNode{backEnd: backEnd, confDir: t.TempDir()}
	n.flags = []string{"--cni-conf-dir=" + n.confDir}
	n.useBridge(t, "wall0", 1)
	testnode.Shell(t, `
		ip netns add outside
		ip link add uplink type veth peer name eth0 netns outside
		echo 0 >/proc/sys/net/ipv6/conf/uplink/accept_dad
		ip addr add `+nodeSideV4+`/24 dev uplink; ip addr add `+nodeSideV6+`/64 dev uplink nodad; ip link set uplink up
		ip -n outside addr add `+outsideV4+`/24 dev eth0; ip -n outside addr add `+outsideV6+`/64 dev eth0 nodad; ip -n outside link set eth0 up
		ip -n outside route add default via `+nodeSideV4+`; ip -n outside route add default via `+nodeSideV6)
	listenIn(t, outside)

	node.Shim.Stop(t)
	node.Dockerd.Stop(t)
	options := node.Dockerd.Options
	wipe := func() {
		testnode.Shell(t, "for t in ip{,6}tables-{nft,"+backEnd+"}; do $t -P FORWARD ACCEPT; for table in filter nat raw; do $t -t $table -F; $t -t $table -X; done; done")
	}
	t.Cleanup(func() {
		node.Shim.Stop(t)
		node.Dockerd.Stop(t)
		wipe()
		testnode.Shell(t, "echo 1 >/proc/sys/net/ipv4/ip_forward; ip link del uplink; ip netns del outside; ip link del wall0 || true; ip link del wall1 || true")
		node.Dockerd.Options = options
		node.Dockerd.Start(t)
		node.Shim.Start(t)
	})
	wipe()

	// dockerd sets the policy when it has to turn forwarding on. Docker 20.10 does so for IPv6 only with these options.
	testnode.Shell(t, "echo 0 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/{all,default}/forwarding")
	node.Dockerd.Options.Config = map[string]any{"live-restore": true, "experimental": true, "ip6tables": true, "ipv6": true, "fixed-cidr-v6": "fd00:d0c::/64"}
	n.restartDocker(t)
	for _, program := range []string{"iptables-", "ip6tables-"} {
		testnode.Contains(t, "Docker's rules", testnode.Command(t, program+backEnd, "-S", "FORWARD"), "-P FORWARD DROP", "-j DOCKER")
	}
	spies := t.TempDir()
	n.runs = spies + "/runs"
	testnode.Shell(t, `for t in ip{,6}tables-{nft,legacy}; do
		printf '#!/bin/sh\necho $0 "$@" >>`+n.runs+`\nexec %s "$@"\n' $(command -v $t) >`+spies+`/$t; chmod +x `+spies+`/$t; done`)
	withPrograms(t, spies, func() { node.Shim.Start(t, n.flags...) })
	return n
}

// restartDocker gives dockerd its back end. The iptables on the PATH of dockshim and the plugins stays nft.
func (n *closedNode) restartDocker(t *testing.T) {
	dir := t.TempDir()
	testnode.Shell(t, "for t in ip{,6}tables; do ln -s $(command -v $t-"+n.backEnd+") "+dir+"/$t; done")
	withPrograms(t, dir, func() { node.Dockerd.Restart(t) })
}

func withPrograms(t *testing.T, dir string, start func()) {
	path := os.Getenv("PATH")
	testnode.Must(t, os.Setenv("PATH", dir+":"+path))
	defer os.Setenv("PATH", path)
	start()
}

func (n *closedNode) useBridge(t *testing.T, name string, subnet int) {
	testnode.WriteFile(t, filepath.Join(n.confDir, "10.conflist"), fmt.Sprintf(`{"cniVersion": "1.0.0", "name": %[1]q, "plugins": [
		{"type": "bridge", "bridge": %[1]q, "isDefaultGateway": true, "ipMasq": true,
			"ipam": {"type": "host-local", "ranges": [[{"subnet": "10.93.%[2]d.0/24"}], [{"subnet": "fd00:93:%[2]d::/64"}]]}},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}`, name, subnet))
}

func (n *closedNode) iptables(t *testing.T, args string) string {
	return testnode.Shell(t, "for t in ip{,6}tables-"+n.backEnd+"; do $t --wait "+args+"; done")
}

// A host is a network namespace that listens on port 80.
type host struct{ namespace, v4, v6 string }

var outsideHost = host{outside, outsideV4, outsideV6}

func listenIn(t *testing.T, namespace string) {
	testnode.Must(t, ns.WithNetNSPath(namespace, func(ns.NetNS) error {
		for _, network := range []string{"tcp4", "tcp6"} {
			listener, err := net.Listen(network, ":80")
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = listener.Close() })
		}
		return nil
	}))
}

func podHost(t *testing.T, ports ...*runtimeapi.PortMapping) host {
	config := testnode.PodConfig(t)
	config.PortMappings = ports
	pod := node.RunPod(t, config)
	status := pod.Status(t).GetNetwork()
	h := host{"/var/run/netns/dockshim-" + pod.ID, status.GetIp(), status.GetAdditionalIps()[0].GetIp()}
	listenIn(t, h.namespace)
	return h
}

// dockerHost is a container on a new network of Docker's.
func dockerHost(t *testing.T, name string, subnet int, flags ...string) host {
	h := host{v4: fmt.Sprintf("10.94.%d.2", subnet), v6: fmt.Sprintf("fd00:94:%d::2", subnet)}
	testnode.Docker(t, append([]string{"network", "create", name, "--ipv6", "--subnet", h.v4[:len(h.v4)-1] + "0/24", "--subnet", h.v6[:len(h.v6)-1] + "/64"}, flags...)...)
	t.Cleanup(func() { testnode.Docker(t, "network", "rm", name) })
	publish(t, name, "--network", name)
	h.namespace = "/proc/" + testnode.Docker(t, "inspect", "--format", "{{.State.Pid}}", name) + "/ns/net"
	listenIn(t, h.namespace)
	return h
}

func (h host) dial(ip, port string) error {
	return ns.WithNetNSPath(h.namespace, func(ns.NetNS) error {
		conn, err := net.DialTimeout("tcp", net.JoinHostPort(ip, port), 500*time.Millisecond)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func (h host) wantToReach(t *testing.T, other host, port string) {
	t.Helper()
	testnode.Eventually(t, func() error { return errors.Join(h.dial(other.v4, port), h.dial(other.v6, port)) })
}

// cutOff wants silence, which only a firewall gives: a refusal or a missing route would be a fault of the test.
func (h host) cutOff(others ...host) error {
	var dials errgroup.Group
	for _, other := range others {
		for _, ip := range []string{other.v4, other.v6} {
			dials.Go(func() error {
				if err := h.dial(ip, "80"); !os.IsTimeout(err) {
					return fmt.Errorf("from %s to %s: got %v, want no answer", h.v4, ip, fmt.Sprint(err))
				}
				return nil
			})
		}
	}
	return dials.Wait()
}

func TestPodsGetWhatDockerGivesItsContainers(t *testing.T) {
	for _, backEnd := range []string{"nft", "legacy"} {
		t.Run(backEnd, func(t *testing.T) {
			n := closeNode(t, backEnd)
			pod := podHost(t, &runtimeapi.PortMapping{ContainerPort: 80, HostPort: 18610})
			testnode.Contains(t, "the rules as the first pod starts", n.iptables(t, "-S"), "-i wall0 -j ACCEPT", "-A FORWARD -j "+podChain)
			pod.wantToReach(t, outsideHost, "80")
			outsideHost.wantToReach(t, host{v4: nodeSideV4, v6: nodeSideV6}, "18610")
			testnode.Must(t, outsideHost.cutOff(pod))
			wantDoctor(t, "dockshim", "", "forwarding", proto.Finding_OK, podChain)
			if backEnd == "legacy" {
				testnode.Equal(t, "a table that accepts has our rules", strings.Contains(testnode.Command(t, "iptables-nft", "-S"), podChain), false)
			}

			t.Log("neither traffic nor a pod's start runs iptables")
			testnode.Contains(t, "the runs so far", testnode.ReadFile(t, n.runs), "-S FORWARD")
			testnode.Eventually(t, func() error { // A round may meet the sync that follows a change.
				testnode.WriteFile(t, n.runs, "")
				pod.wantToReach(t, podHost(t), "80")
				podHost(t)
				return testnode.Is("the runs for two pods", testnode.ReadFile(t, n.runs), "")
			})

			t.Log("Docker's networks stay closed")
			named := dockerHost(t, "named", 1, "--opt", "com.docker.network.bridge.name=backend")
			testnode.Must(t, pod.cutOff(named))
			plain := dockerHost(t, "plain", 2)
			testnode.Must(t, pod.cutOff(plain))

			t.Log("the operator's rules win")
			for _, where := range []string{"-I FORWARD", "-A FORWARD"} {
				n.iptables(t, where+" -i wall0 -j DROP")
				testnode.Eventually(t, func() error { return pod.cutOff(outsideHost) })
				wantDoctor(t, "dockshim", "", "forwarding", proto.Finding_FAIL, "-A FORWARD -i wall0 -j DROP")
				n.iptables(t, "-D FORWARD -i wall0 -j DROP")
			}
			testnode.Command(t, "iptables-"+backEnd, "--wait", "-I", "DOCKER-USER", "-d", outsideV4, "-j", "REJECT")
			testnode.Contains(t, "a connection that DOCKER-USER rejects", fmt.Sprint(pod.dial(outsideV4, "80")), "refused")

			t.Log("a flush")
			n.iptables(t, "-F")
			n.iptables(t, "-X || true") // dockshim may already have put its jump back.
			pod.wantToReach(t, outsideHost, "80")
			testnode.Must(t, errors.Join(pod.cutOff(named, plain), outsideHost.cutOff(pod)))

			t.Log("a restart of Docker")
			n.restartDocker(t)
			testnode.Eventually(t, node.Ready)
			pod.wantToReach(t, outsideHost, "80")
			plain.wantToReach(t, outsideHost, "80")
			testnode.Must(t, errors.Join(pod.cutOff(named, plain), outsideHost.cutOff(pod)))

			t.Log("a new config")
			n.useBridge(t, "wall1", 2)
			next := podHost(t)
			testnode.Contains(t, "the rules as its first pod starts", n.iptables(t, "-S "+podChain), "-i wall0 -j ACCEPT", "-i wall1 -j ACCEPT")
			next.wantToReach(t, outsideHost, "80")
			testnode.Equal(t, "jumps in the two families", strings.Count(n.iptables(t, "-S FORWARD"), podChain), 2)

			t.Log("a policy of ACCEPT")
			n.iptables(t, "-P FORWARD ACCEPT")
			testnode.Eventually(t, func() error {
				return testnode.Is("our rules are there", strings.Contains(n.iptables(t, "-S"), podChain), false)
			})
			outsideHost.wantToReach(t, pod, "80")
		})
	}
}

func TestForwardingRulesComeAndGo(t *testing.T) {
	n := closeNode(t, "nft")
	hasRules := func(want bool) func() error {
		return func() error {
			return testnode.Is("our rules are there", strings.Contains(n.iptables(t, "-S"), podChain), want)
		}
	}
	testnode.Eventually(t, hasRules(true))

	t.Run("the flag", func(t *testing.T) {
		node.Shim.Restart(t, append(n.flags, "--pod-forwarding=false")...)
		testnode.Eventually(t, hasRules(false))
		pod := podHost(t)
		testnode.Must(t, pod.cutOff(outsideHost))
		wantDoctor(t, "dockshim", "", "forwarding", proto.Finding_FAIL, "policy of iptables-nft is DROP")
		node.Shim.Restart(t, n.flags...)
		pod.wantToReach(t, outsideHost, "80")
	})

	t.Run("reset", func(t *testing.T) {
		node.Shim.Stop(t)
		others := n.iptables(t, "-S | grep -v "+podChain)
		for _, flag := range []string{"--dry-run", "--force"} {
			testnode.Must(t, hasRules(true)())
			testnode.Contains(t, "reset "+flag, testnode.Command(t, "dockshim", "reset", n.flags[0], flag), podChain+" in iptables-nft", podChain+" in ip6tables-nft")
		}
		testnode.Equal(t, "the rules", n.iptables(t, "-S"), others)
		wantDoctor(t, "dockshim", n.flags[0], "forwarding", proto.Finding_WARN, "rules for pods are not there")
	})

	t.Run("a network with no bridge", func(t *testing.T) {
		node.Shim.Restart(t, n.flags...)
		testnode.Eventually(t, hasRules(true))
		testnode.WriteFile(t, filepath.Join(n.confDir, "10.conflist"), `{"cniVersion": "1.0.0", "name": "routed", "plugins": [
			{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.93.9.0/24"}}]}`)
		testnode.Eventually(t, hasRules(false))
		wantDoctor(t, "dockshim", "", "forwarding", proto.Finding_WARN, "DROP")
	})

	t.Run("a bridge that the node shares with its LAN", func(t *testing.T) {
		testnode.Shell(t, `ip link add wall1 up type bridge nf_call_iptables 1 nf_call_ip6tables 1; ip link set uplink master wall1`)
		testnode.WriteFile(t, filepath.Join(n.confDir, "10.conflist"), `{"cniVersion": "1.0.0", "name": "lan", "plugins": [{"type": "bridge", "bridge": "wall1",
			"ipam": {"type": "host-local", "ranges": [[{"subnet": "198.51.100.0/24", "rangeStart": "198.51.100.9"}], [{"subnet": "2001:db8::/64", "rangeStart": "2001:db8::9"}]]}}]}`)
		pod := podHost(t)
		pod.wantToReach(t, outsideHost, "80")
		pod.wantToReach(t, podHost(t), "80")
		testnode.Must(t, outsideHost.cutOff(pod))
		wantDoctor(t, "dockshim", "", "forwarding", proto.Finding_OK, podChain)
	})

	t.Run("a policy that is not Docker's", func(t *testing.T) {
		node.Shim.Stop(t)
		n.iptables(t, "-F")
		n.iptables(t, "-X")
		n.useBridge(t, "wall0", 1)
		node.Shim.Start(t, n.flags...)
		podHost(t)
		testnode.Must(t, hasRules(false)())
		wantDoctor(t, "dockshim", "", "forwarding", proto.Finding_FAIL, "DROP")
	})
}
