//go:build integration

package kubeadm

import (
	_ "embed"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

//go:embed testdata/workload.yaml
var workload string

// TestALiveCluster has a client on the first node ask a Service on the second, by name, while both nodes change.
func TestALiveCluster(t *testing.T) {
	apply(t, workload)
	kubectl(t, "rollout", "status", "deployment/web", timeout)
	kubectl(t, "wait", "pod/client", "--for=condition=Ready", timeout)
	version := "one"
	awaitAnswers(t, version)

	run := func(name string, test func(*testing.T)) {
		if !t.Run(name, test) {
			t.FailNow()
		}
	}
	// withoutRestarts takes a step that no pod may notice.
	withoutRestarts := func(s step, where string, take func(testnode.T)) {
		run(string(s)+" on the "+where+" node", func(t *testing.T) {
			before := containers(t)
			take(t)
			awaitAnswers(t, version)
			testnode.Equal(t, "the running containers", containers(t), before)
		})
	}
	update := func(to string) {
		run("a rolling update to "+to, func(t *testing.T) {
			version = to
			kubectl(t, "set", "env", "deployment/web", "VERSION="+version)
			kubectl(t, "rollout", "status", "deployment/web", timeout)
			testnode.Eventually(t, func() error {
				return testnode.Is("the pods", len(strings.Fields(kubectl(t, "get", "pods", "--selector=app=web", "--output=name"))), 2)
			})
			awaitAnswers(t, version)
		})
	}
	onSecond := func(s step) { withoutRestarts(s, "second", func(t testnode.T) { second.do(t, s) }) }

	onSecond(upgradeDockshim)
	update("two")
	for _, s := range []step{restartDockshim, restartDocker} {
		onSecond(s)
		withoutRestarts(s, "first", s.take)
	}
	update("three")
	t.Logf("%d requests were answered", len(answers(t)))

	run("a drain leaves nothing", testDrain)
	run("dockshim reset removes the rest", testReset)
	run("dockshim setup moves a node from containerd", testMoveFromContainerd)
}

// containers lists the processes of each node's running containers.
func containers(t *testing.T) string {
	const list = `docker ps --quiet | xargs docker inspect --format '{{.Name}} {{.State.Pid}}' | sort`
	return sh(t, list) + "\n" + second.sh(t, list)
}

// answers has a line for each of the client's requests. The kubelet may be unable to serve it for a moment.
func answers(t *testing.T) (lines []string) {
	testnode.Eventually(t, func() error {
		log, err := testnode.Output(exec.Command("kubectl", "logs", "pod/client"))
		lines = strings.Split(log, "\n")
		return err
	})
	return lines
}

// awaitAnswers waits until that version has answered for some seconds more, and wants no request to have been lost so far.
func awaitAnswers(t *testing.T, version string) {
	t.Helper()
	const enough = 50
	from := len(answers(t))
	testnode.Eventually(t, func() error {
		all := answers(t)
		if at := slices.Index(all, "lost"); at >= 0 {
			t.Fatalf("request %d was lost: %q", at, all[max(at-2, 0):at+1])
		}
		return errors.Join(testnode.Is("there are enough new answers", len(all) >= from+enough, true), testnode.Is("the answer", all[len(all)-1], version))
	})
}

// ofPodNetworks lists what a pod on the pod network leaves on its node.
const ofPodNetworks = `find /run/netns /var/lib/cni/flannel /var/lib/cni/networks -type f ! -name lock ! -name 'last_reserved_ip*'
	ip -brief link show master cni0`

func testDrain(t *testing.T) {
	if second.sh(t, ofPodNetworks) == "" {
		t.Fatal("the second node shows nothing of its pods")
	}
	kubectl(t, "drain", "second", "--ignore-daemonsets", timeout)
	testnode.Within(t, 2*testnode.Timeout, func() error { // The kubelet collects garbage once a minute.
		return testnode.Is("what is left", second.sh(t, ofPodNetworks+`
			docker ps --all --quiet --filter label=io.kubernetes.pod.namespace=default; crictl pods --quiet --namespace default`), "")
	})
}

// testReset follows docs/install.md.
func testReset(t *testing.T) {
	second.do(t, stopDaemons)
	testnode.Contains(t, "the dry run", second.sh(t, "dockshim reset --dry-run"), "kube-system/kube-proxy-", "kube-system/flannel-")
	second.sh(t, "dockshim reset --force")
	testnode.Equal(t, "what is left", second.sh(t, "docker ps --all --quiet; find /var/lib /run -maxdepth 1 -name dockshim"), "")
}
