//go:build integration

// Package dashboards shows that a kubelet with default gates has the metrics on dockshim that it has on containerd.
//
// Docker's containerd runs as a service, with its own CRI plugin on. The tests run in a sealed node, or with -guest
// in the guest of integration/vm, on systemd and cgroup v2 and with fewer pods.
package dashboards

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	release          = "release-8f345a0"
	containerdSocket = "/run/containerd/containerd.sock"
)

var (
	guest = flag.Bool("guest", false, "reconfigure the guest that this runs in, and test on it")

	node = testnode.New(testnode.Config{
		Tools:   []string{"kubernetes", "prometheus", release},
		Dockerd: testnode.DockerdOptions{SeparateContainerd: true, ContainerdCRI: true, Config: map[string]any{"live-restore": true}},
		Ready:   func(t testnode.T) { kubernetes = cluster.Start(t, cluster.KubeletOptions{}) },
	})
	kubernetes *cluster.Cluster
)

func TestMain(m *testing.M) {
	if flag.Parse(); !*guest {
		node.Main(m)
	}
	testnode.RunProgram(func(t testnode.T) {
		prepareGuest(t)
		if m.Run() != 0 {
			t.Fatalf("tests failed in the guest")
		}
	})
}

func prepareGuest(t testnode.T) {
	const tools = "/usr/local/tools"
	if source, _ := testnode.Output(exec.Command("findmnt", "-no", "FSTYPE,SOURCE", "/run/job")); strings.Join(strings.Fields(source), " ") != "9p job" {
		t.Fatalf("-guest reconfigures the machine that it runs on: use make dashboards-vm")
	}
	sh(t, "mkdir -p "+tools+" /opt/cni; tar -C "+tools+" -xf tools.tar; ln -s /usr/lib/cni "+testnode.CNIBinDir+"; cp -r installed/usr /")
	bins, _ := filepath.Glob(tools + "/*/bin")
	testnode.Must(t, os.Setenv("DOCKSHIM_TOOLS", tools))
	testnode.Must(t, os.Setenv("PATH", os.Getenv("PATH")+":"+strings.Join(bins, ":")))
	testnode.StartRegistry(t)
	testnode.WriteFile(t, testnode.CNIConfigFile, testnode.CNIConfig)
	testnode.WriteFile(t, "/etc/docker/daemon.json", `{"live-restore": true}`)
	testnode.WriteFile(t, "/etc/containerd/config.toml", testnode.ContainerdCRIConfig+
		`containerd.runtimes.runc = {runtime_type = "io.containerd.runc.v2", options = {SystemdCgroup = true}}`+"\n")
	sh(t, "systemctl daemon-reload; systemctl restart containerd docker; systemctl start dockshim")
	node.CRI = testnode.Connect(t, testnode.Socket)
	t.Logf("%s", sh(t, `docker info --format 'Docker {{.ServerVersion}}, {{.CgroupDriver}}, cgroup v{{.CgroupVersion}}'; containerd --version`))
	kubernetes = cluster.Start(t, cluster.KubeletOptions{SystemdDriver: true})
}

// scale chooses a count for a node or for the guest.
func scale(inNode, inGuest int) int {
	if *guest {
		return inGuest
	}
	return inNode
}

func sh(t testnode.T, script string) string {
	t.Helper()
	return testnode.Command(t, "bash", "-eo", "pipefail", "-c", script)
}

func restartKubelet(t testnode.T, options cluster.KubeletOptions) {
	t.Helper()
	options.SystemdDriver = *guest
	kubernetes.RestartKubelet(t, options)
}

// restart restarts dockshim, docker or containerd, or starts one that has ended.
func restart(t testnode.T, daemon string) {
	t.Helper()
	switch {
	case *guest:
		sh(t, "systemctl restart "+daemon)
	case daemon == "dockshim":
		node.Shim.Restart(t)
	case daemon == "docker":
		node.Dockerd.Restart(t)
	default:
		node.Dockerd.Containerd.Stop(t)
		node.Dockerd.StartContainerd(t)
	}
	testnode.Eventually(t, node.Ready)
}

func signalShim(t testnode.T, signal syscall.Signal) {
	t.Helper()
	if *guest {
		testnode.Command(t, "systemctl", "kill", "--kill-whom=main", "--signal="+strings.TrimPrefix(unix.SignalName(signal), "SIG"), "dockshim")
		return
	}
	node.Shim.Signal(t, signal)
}
