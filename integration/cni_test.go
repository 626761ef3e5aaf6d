//go:build integration

package integration

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	addOnPlugin = testnode.CNIBinDir + "/add-on"
	// addOnConfig sorts before the node's own. Its plugin comes last, so it is the first to get a DEL.
	addOnConfig = "/etc/cni/net.d/05-add-on.conflist"
	addOnLeases = "/var/lib/cni/networks/add-on/"
	passOn      = "#!/bin/sh\nexec /opt/cni/bin/tuning\n"
)

func installAddOn(t *testing.T, plugin string) {
	t.Helper()
	t.Cleanup(func() { _, _ = os.Remove(addOnConfig), os.Remove(addOnPlugin) })
	testnode.Must(t, os.WriteFile(addOnPlugin, []byte(plugin), 0o755))
	testnode.WriteFile(t, addOnConfig, `{"cniVersion": "1.0.0", "name": "add-on", "plugins": [
		{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.91.0.0/24"}},
		{"type": "portmap", "capabilities": {"portMappings": true}}, {"type": "add-on"}]}`)
}

func TestAPodStopsAfterItsNetworkIsUninstalled(t *testing.T) {
	const agentIsGone = "#!/bin/sh\necho '{\"code\": 11, \"msg\": \"no agent\"}'; exit 1\n"
	for name, uninstall := range map[string]func() error{
		"plugin and config": func() error { return errors.Join(os.Remove(addOnPlugin), os.Remove(addOnConfig)) },
		"plugin, and its place in the config": func() error {
			config := strings.Replace(testnode.ReadFile(t, addOnConfig), `, {"type": "add-on"}`, "", 1)
			return errors.Join(os.Remove(addOnPlugin), os.WriteFile(addOnConfig, []byte(config), 0o644))
		},
		"agent and config": func() error {
			return errors.Join(os.WriteFile(addOnPlugin, []byte(agentIsGone), 0o755), os.Remove(addOnConfig))
		},
	} {
		t.Run(name, func(t *testing.T) {
			installAddOn(t, passOn)
			config := testnode.PodConfig(t)
			config.PortMappings = []*runtimeapi.PortMapping{{ContainerPort: 80, HostPort: 18791}}
			pod := node.RunPod(t, config)
			ip := pod.IP(t)
			testnode.Contains(t, "the lease", testnode.ReadFile(t, addOnLeases+ip), pod.ID)

			// While the network is the node's, its agent may come back, and the kubelet must try again.
			testnode.Must(t, os.WriteFile(addOnPlugin, []byte(agentIsGone), 0o755))
			if _, err := node.Runtime.StopPodSandbox(t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: pod.ID}); err == nil {
				t.Error("a failed DEL on the node's own network was no error")
			}
			testnode.Must(t, uninstall())
			logged := len(node.Shim.Log())
			pod.Remove(t)
			testnode.Contains(t, "the log", node.Shim.Log()[logged:], "CNI DEL failed", pod.ID)
			for _, path := range []string{addOnLeases + ip, "/var/run/netns/dockshim-" + pod.ID, "/var/lib/cni/cache/results/add-on-" + pod.ID + "-eth0"} {
				if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
					t.Errorf("%s is left: %v", path, err)
				}
			}
			if rules := testnode.Command(t, "iptables", "-t", "nat", "-S"); strings.Contains(rules, "18791") {
				t.Errorf("the host port is left:\n%s", rules)
			}
		})
	}
}

func TestAPodWaitsForAPluginThatIsBrieflyMissing(t *testing.T) {
	for _, c := range []struct{ name, plugin, firstFile string }{
		{"the main plugin", "ptp", ""},
		{"that of host ports", "portmap", ""},
		{"that of addresses", "host-local", ""},
		{"beside a half-written config", "ptp", "{"},
		{"while another network takes over", "host-local", testnode.CNIConfig},
	} {
		t.Run(c.name, func(t *testing.T) {
			installAddOn(t, passOn)
			config := testnode.PodConfig(t)
			config.PortMappings = []*runtimeapi.PortMapping{{ContainerPort: 80, HostPort: 18792}}
			pod := node.RunPod(t, config)
			lease := addOnLeases + pod.IP(t)
			if c.firstFile != "" {
				const path = "/etc/cni/net.d/01-first.conflist"
				testnode.WriteFile(t, path, c.firstFile)
				defer os.Remove(path)
			}

			plugin := testnode.CNIBinDir + "/" + c.plugin
			testnode.Must(t, os.Rename(plugin, plugin+".old"))
			_, err := node.Runtime.RemovePodSandbox(t.Context(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: pod.ID})
			testnode.Must(t, os.Rename(plugin+".old", plugin))
			testnode.Contains(t, "the error", fmt.Sprint(err), `missing plugin "`+c.plugin+`"`)

			pod.Remove(t)
			testnode.Equal(t, "the address is free", errors.Is(errorOf(os.Stat(lease)), fs.ErrNotExist), true)
			testnode.Equal(t, "the host port is left", strings.Contains(testnode.Command(t, "iptables", "-t", "nat", "-S"), "18792"), false)
		})
	}
}

func TestAPluginThatIsBeingWrittenIsWaitedFor(t *testing.T) {
	installAddOn(t, passOn)
	node.NewPod(t) // The first pod may have an image to pull, or a trial to wait for.
	installer, err := os.OpenFile(addOnPlugin, os.O_WRONLY, 0)
	testnode.Must(t, err)
	time.AfterFunc(3*time.Second, func() { _ = installer.Close() })
	node.NewPod(t)
}
