//go:build integration

package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func servePage(t *testing.T, pod *testnode.Pod, text string) {
	t.Helper()
	pod.Run(t, "web", "echo "+text+" >/var/www/index.html; exec httpd -f -h /var/www")
}

func wantPage(t *testing.T, address, text string) {
	t.Helper()
	// A connection tried before a new bridge's IPv6 address is confirmed never gets through, so try afresh.
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 2 * time.Second}
	testnode.Eventually(t, func() error {
		resp, err := client.Get("http://" + address)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		page, err := io.ReadAll(resp.Body)
		if err != nil {
			return err
		}
		return testnode.Is("the page at "+address, string(page), text+"\n")
	})
}

func TestPodNetworkAndDNS(t *testing.T) {
	t.Parallel()
	server := node.NewPod(t)
	servePage(t, server, "from-the-server")
	ip := server.IP(t)
	wantPage(t, ip, "from-the-server")

	config := testnode.PodConfig(t)
	config.DnsConfig = &runtimeapi.DNSConfig{Servers: []string{"10.96.0.10", "10.96.0.11"}, Searches: []string{"a.test", "b.test"}, Options: []string{"ndots:5", "edns0"}}
	client := node.RunPod(t, config).Run(t, "client", testnode.Idle)
	testnode.Equal(t, "the page, from another pod", client.Exec(t, "wget -qO- "+ip), "from-the-server")
	testnode.Contains(t, "resolv.conf", client.Exec(t, "cat /etc/resolv.conf"),
		"nameserver 10.96.0.10\nnameserver 10.96.0.11", "search a.test b.test", "options ndots:5 edns0")
	testnode.Contains(t, "loopback", client.Exec(t, "ip link show lo"), ",UP")

	lease := filepath.Join(testnode.CNILeaseDir, ip)
	testnode.Contains(t, "the lease", testnode.ReadFile(t, lease), server.ID)
	server.Stop(t)
	if _, err := os.Stat(lease); !os.IsNotExist(err) {
		t.Errorf("the lease outlived the pod: %v", err)
	}
}

func TestBandwidthLimits(t *testing.T) {
	t.Parallel()
	config := testnode.PodConfig(t)
	config.Annotations = map[string]string{"kubernetes.io/ingress-bandwidth": "13M"}
	pod := node.RunPod(t, config)
	testnode.Contains(t, "the node's queues", testnode.Command(t, "tc", "qdisc"), "rate 13Mbit")
	pod.Stop(t)
	if queues := testnode.Command(t, "tc", "qdisc"); strings.Contains(queues, "rate 13Mbit") {
		t.Errorf("the limit outlived the pod:\n%s", queues)
	}
}

func TestHostPortsPassToTheReplacementPod(t *testing.T) {
	const secondAddress = "192.0.2.11"
	testnode.Command(t, "ip", "addr", "add", secondAddress+"/32", "dev", "eth0")
	defer testnode.Command(t, "ip", "addr", "del", secondAddress+"/32", "dev", "eth0")
	serve := func(hostIP, text string) *testnode.Pod {
		config := testnode.PodConfig(t)
		config.PortMappings = []*runtimeapi.PortMapping{{ContainerPort: 80, HostPort: 18080, HostIp: hostIP}, {ContainerPort: 81}}
		pod := node.RunPod(t, config)
		servePage(t, pod, text)
		wantPage(t, hostIP+":18080", text)
		return pod
	}
	rules := func() int {
		return strings.Count(testnode.Command(t, "iptables", "-t", "nat", "-S"), "--dport 18080 -j DNAT")
	}

	first := serve(testnode.Address, "first")
	neighbour := serve(secondAddress, "neighbour")
	testnode.Equal(t, "rules for two pods", rules(), 2)
	node.Shim.Restart(t)
	first.Remove(t)
	neighbour.Remove(t)
	serve(testnode.Address, "replacement")
	testnode.Equal(t, "rules for the replacement", rules(), 1)
	if nat := testnode.Command(t, "iptables", "-t", "nat", "-S"); strings.Contains(nat, ":81\n") {
		t.Errorf("a container port without a host port was published:\n%s", nat)
	}
}

func TestNetworkConfigAppearsLater(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not-yet")
	node.Shim.Use(t, "--cni-conf-dir="+dir)
	if node.Condition(runtimeapi.NetworkReady) == nil {
		t.Error("the network is ready with no config")
	}
	config := testnode.PodConfig(t)
	if _, err := node.TryRunPod(t, config, ""); err == nil {
		t.Error("ran a pod with no network config")
	}
	testnode.Equal(t, "containers left in Docker", len(inDocker(t, config)), 0)

	config = testnode.PodConfig(t)
	config.Hostname, config.Linux.SecurityContext.NamespaceOptions.Network = "", runtimeapi.NamespaceMode_NODE
	onHost := node.RunPod(t, config)
	testnode.Equal(t, "network mode", onHost.Status(t).GetLinux().GetNamespaces().GetOptions().GetNetwork(), runtimeapi.NamespaceMode_NODE)
	got := outputOf(t, onHost, "app", "hostname; ip addr show eth0", func(c *runtimeapi.ContainerConfig) {
		c.Linux.SecurityContext.NamespaceOptions.Network = runtimeapi.NamespaceMode_NODE
	})
	testnode.Contains(t, "a host-network pod's view", got, "node\n", testnode.Address)
	onHost.Remove(t)

	testnode.WriteFile(t, filepath.Join(dir, "10-pods.conflist"), testnode.CNIConfig)
	testnode.Eventually(t, func() error { return node.Condition(runtimeapi.NetworkReady) })
	testnode.Contains(t, "a pod's address", node.NewPod(t).IP(t), "10.88.")
}

func TestDualStackFromThePodCIDR(t *testing.T) {
	dir := t.TempDir()
	testnode.WriteFile(t, filepath.Join(dir, "dual.conflist"), `{"cniVersion": "1.0.0", "name": "dual", "plugins": [
		{"type": "bridge", "bridge": "dual0", "isGateway": true, "capabilities": {"ipRanges": true}, "ipam": {"type": "host-local"}}]}`)
	flags := []string{"--cni-conf-dir=" + dir, "--state-dir=" + t.TempDir()}
	node.Shim.Use(t, flags...)
	v4, v6 := netip.MustParsePrefix("10.89.7.0/24"), netip.MustParsePrefix("fd00:89:7::/64")
	_, err := node.Runtime.UpdateRuntimeConfig(t.Context(), &runtimeapi.UpdateRuntimeConfigRequest{
		RuntimeConfig: &runtimeapi.RuntimeConfig{NetworkConfig: &runtimeapi.NetworkConfig{PodCidr: fmt.Sprint(v4, ",", v6)}},
	})
	testnode.Must(t, err)

	check := func(pod *testnode.Pod) string {
		t.Helper()
		network := pod.Status(t).GetNetwork()
		if len(network.GetAdditionalIps()) != 1 || !v4.Contains(netip.MustParseAddr(network.GetIp())) ||
			!v6.Contains(netip.MustParseAddr(network.GetAdditionalIps()[0].GetIp())) {
			t.Fatalf("got %v, want an address in %v and then one in %v", network, v4, v6)
		}
		return network.GetAdditionalIps()[0].GetIp()
	}
	pod := node.NewPod(t)
	servePage(t, pod, "over-v6")
	ip := check(pod)
	wantPage(t, "["+ip+"]", "over-v6")

	// The kubelet sends the range once, so it has to outlast a restart as the addresses do.
	node.Shim.Restart(t, flags...)
	testnode.Equal(t, "address after a restart", check(pod), ip)
	check(node.NewPod(t))
}
