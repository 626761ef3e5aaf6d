//go:build integration

package dashboards

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

var guest = flag.Bool("guest", false, "reconfigure the guest that this runs in, and test on it")

// mainInGuest runs the tests on the guest's own Docker and systemd, and exits.
func mainInGuest(m *testing.M) {
	// Under emulation, Docker needs over ten minutes for each of fifty starts that come at once.
	testnode.Timeout, jobsAtOnce, podsAtOnce, scrapePause = testnode.GuestTimeout, 4, 5, 10*time.Second
	testnode.RunProgram(func(t testnode.T) {
		testnode.NeedGuest(t)
		// A run is long, so the logs go to the shared folder as they are written.
		sh(t, "tail -F /var/log/kubelet.log &>kubelet.log & journalctl -f -o short-precise -t dockshim -t dockerd -t containerd &>daemons.log &")
		prepareGuest(t)
		if m.Run() != 0 {
			t.Fatalf("tests failed in the guest")
		}
	})
}

// prepareGuest installs what the shared folder holds, and joins the control plane outside.
func prepareGuest(t testnode.T) {
	const tools = "/usr/local/tools"
	sh(t, "mkdir -p "+tools+" /opt/cni; tar -C "+tools+" -xf tools.tar; ln -s /usr/lib/cni "+testnode.CNIBinDir+"; cp -r installed/usr kubeconfig /")
	bins, err := filepath.Glob(tools + "/*/bin")
	testnode.Must(t, err)
	for name, value := range map[string]string{"DOCKSHIM_TOOLS": tools, "KUBECONFIG": "/kubeconfig", "PATH": os.Getenv("PATH") + ":" + strings.Join(bins, ":")} {
		testnode.Must(t, os.Setenv(name, value))
	}
	// QEMU gives the control plane's loopback this address.
	kubectl(t, "config", "set-cluster", "test", "--server=https://192.0.2.2:6443", "--tls-server-name=localhost")
	testnode.StartRegistry(t)
	// No pod here needs masquerading, and each run of iptables is slow under emulation.
	testnode.WriteFile(t, testnode.CNIConfigFile, strings.Replace(testnode.CNIConfig, `"ipMasq": true`, `"ipMasq": false`, 1))
	testnode.WriteFile(t, "/etc/default/dockshim", "DOCKSHIM_FLAGS=--runtime-request-timeout="+testnode.Timeout.String()+"\n")
	testnode.WriteFile(t, "/etc/docker/daemon.json", `{"live-restore": true}`)
	testnode.WriteFile(t, "/etc/containerd/config.toml", testnode.ContainerdCRIConfig+
		`containerd.runtimes.runc = {runtime_type = "io.containerd.runc.v2", options = {SystemdCgroup = true}}`+"\n")
	sh(t, "systemctl daemon-reload; systemctl restart containerd docker; systemctl start dockshim")
	node.CRI = testnode.Connect(t, testnode.Socket)
	t.Logf("%s", sh(t, `docker info --format 'Docker {{.ServerVersion}}, {{.CgroupDriver}}, cgroup v{{.CgroupVersion}}'; containerd --version`))
	kubernetes = cluster.Join(t, "systemd", cluster.KubeletOptions{})
}
