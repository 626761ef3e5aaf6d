package network

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func plannedNetwork(t *testing.T) *Network {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{"10.conf": `{"cniVersion":"1.0.0","name":"pods","type":"plugin"}`, "plugin": ""} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	n, err := Open(Options{ConfDir: dir, BinDirs: []string{dir}, PodCIDR: "10.1.0.0/24, fd00::/64"}, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func TestAPlanCarriesThePodToThePlugins(t *testing.T) {
	attachment, err := plannedNetwork(t).Plan(&runtimeapi.PodSandboxConfig{
		Metadata:     &runtimeapi.PodSandboxMetadata{Name: "web-0.a;IP=10.0.0.1", Namespace: "shop", Uid: "u1"},
		PortMappings: []*runtimeapi.PortMapping{{ContainerPort: 80}, {Protocol: runtimeapi.Protocol_UDP, ContainerPort: 53, HostPort: 5353, HostIp: "::1"}},
		Annotations:  map[string]string{"kubernetes.io/egress-bandwidth": "1.5Mi"},
		DnsConfig:    &runtimeapi.DNSConfig{Servers: []string{"10.96.0.10"}, Searches: []string{"a.test"}, Options: []string{"ndots:5"}},
	}, "")
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`"portMappings":[{"hostPort":5353,"containerPort":53,"protocol":"udp","hostIP":"::1"}]`,
		`"bandwidth":{"egressRate":1572864,"egressBurst":1572864}`,
		`"dns":{"servers":["10.96.0.10"],"searches":["a.test"],"options":["ndots:5"]}`,
		`"ipRanges":[[{"subnet":"10.1.0.0/24"}],[{"subnet":"fd00::/64"}]]`,
	} {
		if !strings.Contains(string(attachment.GetCapabilities()), want) {
			t.Errorf("%s lacks %s", attachment.GetCapabilities(), want)
		}
	}
	if name := attachment.GetArgs()[2]; name.GetValue() != "web-0.a%3BIP%3D10.0.0.1" {
		t.Errorf("got %v", name)
	}
}

func TestABadRateIsRefused(t *testing.T) {
	for _, rate := range []string{"", "fast", "10", "10m", "10MB", "10K", "-1M", "2P", "NaN", "Inf"} {
		_, err := plannedNetwork(t).Plan(&runtimeapi.PodSandboxConfig{Annotations: map[string]string{"kubernetes.io/ingress-bandwidth": rate}}, "")
		if !errdefs.IsInvalidArgument(err) || !strings.Contains(err.Error(), "ingress-bandwidth") {
			t.Errorf("%q: got %v", rate, err)
		}
	}
}
