//go:build integration

package install

import (
	"path/filepath"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const pauseFlag = "--pod-infra-container-image=" + testnode.Pause

// installer is the shape of the units that one gives cri-dockerd.
type installer struct {
	name, unit, program, flags string
	hasSocket                  bool
	// dropInFlags, if set, replace the flags, from a drop-in.
	dropInFlags string
}

var (
	kubespray = installer{name: "kubespray", unit: "cri-dockerd", program: "/usr/local/bin/cri-dockerd", hasSocket: true,
		flags: "--container-runtime-endpoint unix://" + criDockerdSocket + " --cni-conf-dir=/etc/cni/net.d --cni-bin-dir=/opt/cni/bin " +
			"--network-plugin=cni --pod-cidr=10.233.64.0/18 --log-level info --ipv6-dual-stack=True " + pauseFlag}
	kubeKey  = installer{name: "KubeKey", unit: "cri-dockerd", program: "/usr/local/bin/cri-dockerd", flags: pauseFlag}
	minikube = installer{name: "minikube", unit: "cri-docker", program: "/usr/bin/cri-dockerd", hasSocket: true, flags: "--container-runtime-endpoint fd://",
		dropInFlags: "--container-runtime-endpoint fd:// --network-plugin=cni --hairpin-mode=hairpin-veth " + pauseFlag}
)

// write puts a program and the units under a root.
func (i installer) write(t *testing.T, program, root, unitDir string) {
	t.Helper()
	testnode.Command(t, "install", "-D", program, root+i.program)
	unit, order := filepath.Join(root, unitDir, i.unit), ""
	if i.hasSocket {
		order = "After=docker.service\nRequires=" + i.unit + ".socket\n"
		testnode.WriteFile(t, unit+".socket", "[Unit]\nPartOf="+i.unit+".service\n"+
			"[Socket]\nListenStream=%t/cri-dockerd.sock\nSocketMode=0660\nSocketGroup=docker\n[Install]\nWantedBy=sockets.target\n")
	}
	testnode.WriteFile(t, unit+".service", "[Unit]\n"+order+"StartLimitIntervalSec=60\nStartLimitBurst=3\n"+
		"[Service]\nType=notify\nExecStart="+i.program+" "+i.flags+"\nExecReload=/bin/kill -s HUP $MAINPID\n"+
		"Restart=always\nRestartSec=2\nTimeoutSec=0\nKillMode=process\nDelegate=yes\n[Install]\nWantedBy=multi-user.target\n")
	if i.dropInFlags != "" {
		testnode.WriteFile(t, unit+".service.d/10-cni.conf", "[Service]\nExecStart=\nExecStart="+i.program+" "+i.dropInFlags+"\n")
	}
}

func (i installer) units() string {
	if i.hasSocket {
		return i.unit + ".socket " + i.unit + ".service"
	}
	return i.unit + ".service"
}

// install starts a program as cri-dockerd, until the test ends.
func (i installer) install(t *testing.T, program string) {
	t.Helper()
	i.write(t, program, "", unitDir)
	t.Cleanup(func() {
		sh(t, "systemctl disable --now "+i.units()+"; rm -rf "+i.program+" "+unitDir+"/"+i.unit+".* "+criDockerdSocket)
		sh(t, "systemctl daemon-reload; systemctl reset-failed; "+oneFile+" reset --force")
	})
	run(t, "systemctl daemon-reload && systemctl enable --now "+i.units())
}

func TestUnitsOfInstallers(t *testing.T) {
	for _, i := range []installer{kubespray, kubeKey, minikube} {
		t.Run(i.name, func(t *testing.T) {
			i.install(t, oneFile)
			testnode.Equal(t, "the version", strings.HasPrefix(sh(t, "cri-dockerd --version"), "cri-dockerd 1.2.3 ("), true)
			wantEveryFeature(t, criDockerdSocket)

			daemon := property(t, i.unit, "MainPID")
			testnode.Equal(t, "the OOM score", sh(t, "cat /proc/"+daemon+"/oom_score_adj"), "-999")
			run(t, "systemctl reload "+i.unit)
			testnode.Eventually(t, func() error {
				return testnode.Is("it has heard", strings.Contains(sh(t, "journalctl -o cat _PID="+daemon), "Nothing to reload"), true)
			})
			testnode.Equal(t, "the daemon, after a reload,", property(t, i.unit, "MainPID"), daemon)
			if i.name == kubespray.name {
				t.Run("its scripts find the control plane", testSystemPod)
				t.Run("setup keeps its units", testSetupOnAStandIn)
			}
		})
	}
}

func testSystemPod(t *testing.T) {
	config := testnode.PodConfig(t)
	config.Metadata.Namespace, config.Hostname = "kube-system", ""
	config.Linux.SecurityContext.NamespaceOptions.Network = runtimeapi.NamespaceMode_NODE
	pod, _ := servePage(t, criDockerdSocket, config)
	testnode.Equal(t, "the pause containers", sh(t, "docker ps --quiet --no-trunc --filter name=k8s_POD_"), pod.ID)
}

func testSetupOnAStandIn(t *testing.T) {
	out := run(t, "cri-dockerd setup --yes --pod-holder=pause")
	testnode.Contains(t, "the output", out, "Restart cri-dockerd.service", "--pod-holder=pause asks", "\n  --container-runtime-endpoint=unix://"+criDockerdSocket)
	testnode.Equal(t, "dockshim's own units", property(t, "dockshim", "LoadState"), "not-found")
	testnode.Contains(t, "another run", run(t, "cri-dockerd setup"), "Nothing to change.")
}
