//go:build integration

package kubeadm

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// onlyInContainerd is a name that no registry has.
const onlyInContainerd = "example.com/imported:1"

func testMoveFromContainerd(t *testing.T) {
	second.sh(t, "cat >/run/admin.conf <<'EOF'\n"+testnode.ReadFile(t, kubeconfig)+"\nEOF")
	second.do(t, useContainerd)
	kubectl(t, "uncordon", "second")
	kubectl(t, "set", "image", "deployment/web", "web="+onlyInContainerd)
	kubectl(t, "rollout", "status", "deployment/web", timeout)
	wantWebOn := func(runtime string) {
		t.Helper()
		testnode.Within(t, 2*testnode.Timeout, func() error {
			ids := kubectl(t, "get", "pods", "--selector=app=web", `--output=jsonpath={.items[*].status.containerStatuses[?(@.ready==true)].containerID}`)
			return testnode.Is("the web servers on "+runtime, strings.Count(ids, runtime+"://"), 2)
		})
		testnode.Eventually(t, func() error {
			all := answers(t)
			return testnode.Is("the answer", all[len(all)-1], "three")
		})
	}
	wantWebOn("containerd")
	second.do(t, runSetup)
	wantWebOn("docker")
	testnode.Equal(t, "containerd's pods", second.sh(t, "crictl --runtime-endpoint unix://"+testnode.PeerSocket+" pods --quiet"), "")
}

// moveToContainerd makes the second node one that kubeadm has joined on containerd, with a Docker that has never seen Kubernetes.
func moveToContainerd(t testnode.T) {
	sh(t, "docker system prune --all --force; grep -rlF "+testnode.Socket+" /var/lib/kubelet/*.{env,yaml} | xargs sed -i 's|"+testnode.Socket+"|"+testnode.PeerSocket+"|'")
	node.Dockerd.Options.NoHook = true
	node.Dockerd.Restart(t)
	testnode.StartPeer(t).Pull(t, testnode.Busybox)
	testnode.Command(t, testnode.Tool("distro-docker", "root/usr/bin/ctr"), "--address", testnode.PeerSocket, "--namespace", "k8s.io", "images", "tag", testnode.Busybox, onlyInContainerd)
	startKubelet(t)
}

// followSetup runs each command that setup prints. The node has no systemd, so it plays that part itself.
func followSetup(t testnode.T) {
	out := sh(t, "PATH=$PATH:"+filepath.Dir(testnode.Tool("distro-docker", "root/usr/bin/ctr"))+" dockshim setup --yes")
	t.Logf("%s", out)
	_, advice, _ := strings.Cut(out, "have your supervisor run:")
	for line := range strings.Lines(advice) {
		switch command := strings.TrimPrefix(strings.TrimSpace(line), "sudo "); {
		case !strings.HasPrefix(line, "  ") || strings.HasPrefix(command, "--"):
		case strings.HasPrefix(command, "/usr/local/bin/dockshim "):
			node.Shim.Process = testnode.StartProcess(t, "dockshim", exec.Command("sh", "-c", "exec "+command))
			node.Shim.Await(t, node.Ready)
		case command == "systemctl stop kubelet":
			kubelet.Stop(t)
		case command == "systemctl start kubelet":
			startKubelet(t)
		default:
			sh(t, "export KUBECONFIG=/run/admin.conf; "+strings.ReplaceAll(command, "NODE", "second"))
		}
	}
	testnode.Contains(t, "the status", sh(t, "dockshim status"), "the trial passed, through Docker's daemon.json")
}
