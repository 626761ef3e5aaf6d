//go:build integration

package integration

import (
	"testing"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/proto"
)

func publish(t *testing.T, name string, flags ...string) {
	t.Helper()
	node.Pull(t, testnode.Busybox)
	t.Cleanup(func() { testnode.Docker(t, "rm", "--force", name) })
	testnode.Docker(t, append(append([]string{"run", "--detach", "--name", name}, flags...), testnode.Busybox, "sleep", "86400")...)
}

func TestAHostPortThatDockerHolds(t *testing.T) {
	publish(t, "compose-web", "-p", "18601:80", "-p", "127.0.0.1:18602:80", "-p", "0.0.0.0:18603:53/udp", "--expose", "18604")
	run := func(port *runtimeapi.PortMapping) error {
		config := testnode.PodConfig(t)
		port.ContainerPort, config.PortMappings = 80, []*runtimeapi.PortMapping{{ContainerPort: 81}, port}
		_, err := node.TryRunPod(t, config, "")
		return err
	}
	const udp = runtimeapi.Protocol_UDP
	for want, port := range map[string]*runtimeapi.PortMapping{
		" 18601/tcp":           {HostPort: 18601},
		"192.0.2.10:18601/tcp": {HostPort: 18601, HostIp: testnode.Address},
		" 18602/tcp":           {HostPort: 18602},
		"0.0.0.0:18602/tcp":    {HostPort: 18602, HostIp: "0.0.0.0"},
		" 18603/udp":           {HostPort: 18603, Protocol: udp},
	} {
		testnode.WantCode(t, run(port), codes.FailedPrecondition, want, `"compose-web"`)
	}
	for _, port := range []*runtimeapi.PortMapping{
		{HostPort: 18601, Protocol: udp}, {HostPort: 18602, HostIp: testnode.Address}, {HostPort: 18603, Protocol: udp, HostIp: "::"}, {HostPort: 18604},
	} {
		testnode.Must(t, run(port))
	}
	wantDoctor(t, "dockshim", "", "host ports", proto.Finding_OK, "no pod")

	testnode.Docker(t, "kill", "compose-web")
	testnode.Eventually(t, func() error { return run(&runtimeapi.PortMapping{HostPort: 18601}) })
	publish(t, "latecomer", "-p", "18601:80")
	wantDoctor(t, "dockshim", "", "host ports", proto.Finding_WARN, `and Docker container "latecomer" both have 18601/tcp`)
	wantDoctor(t, "dockshim", "", "host ports", proto.Finding_WARN, "pod default/testahostportthatdockerholds")
}
