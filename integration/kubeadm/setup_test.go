//go:build integration

package kubeadm

import (
	_ "embed"
	"os"
	"os/exec"
	"strings"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	link          = "lan"
	firstAddress  = "198.51.100.1"
	secondAddress = "198.51.100.2"
	kubeconfig    = "/etc/kubernetes/admin.conf"
	timeout       = "--timeout=5m"
)

var (
	//go:embed testdata/init.yaml
	initConfig string
	//go:embed testdata/join.yaml
	joinConfig string
	//go:embed testdata/addons.yaml
	addOns string

	// kubelet is this node's.
	kubelet *testnode.Process
)

func startCluster(t testnode.T) {
	second.start(t)
	prepare(t, firstAddress, "first")
	node.Shim.Start(t)
	// This etcd is too old for the paths that kubeadm probes.
	var probes []string
	for _, kind := range []string{"liveness", "readiness", "startup"} {
		probes = append(probes, `{"op": "replace", "path": "/spec/containers/0/`+kind+`Probe/httpGet/path", "value": "/health"}`)
	}
	testnode.WriteFile(t, "/run/patches/etcd+json.json", "["+strings.Join(probes, ",")+"]")
	kubeadm(t, "init", initConfig, "--skip-phases=addon/kube-proxy")
	testnode.Must(t, os.Setenv("KUBECONFIG", kubeconfig))

	// The node's /lib/modules is the host's. And without CAP_SYS_RESOURCE, Docker 20.10 runs nothing privileged.
	apply(t, strings.NewReplacer("path: /lib/modules", "path: /var/lib/modules", "privileged: true", "capabilities: {add: [NET_ADMIN, NET_RAW]}").
		Replace(sh(t, "kubeadm init phase addon kube-proxy --config=/run/kubeadm.yaml --print-manifest")))
	apply(t, addOns)
	kubectl(t, "--namespace=kube-system", "scale", "deployment/coredns", "--replicas=1")
	kubectl(t, "--namespace=kube-system", "rollout", "status", "deployment/coredns", timeout)

	second.do(t, join)
	kubectl(t, "wait", "node/first", "node/second", "--for=condition=Ready", timeout)
}

// prepare makes this a node as kubeadm expects to find one: with a name and an address, and no pod network yet.
func prepare(t testnode.T, address, name string) {
	testnode.Command(t, "cp", "-rT", testnode.Tool("cluster-images", "registry"), testnode.RegistryStore)
	testnode.Must(t, os.Remove(testnode.CNIConfigFile))
	// A node's /etc lies over that of the machine around it, which may have a cluster too.
	sh(t, "mkdir -p /etc/kubernetes; mount -t tmpfs tmpfs /etc/kubernetes")
	sh(t, "hostname "+name+"; echo "+address+" "+name+" >>/etc/hosts; ip addr add "+address+"/24 dev "+link+"; ip link set "+link+" up")
}

// kubeadm runs a subcommand, and starts the kubelet once that has configured it, as systemd would.
func kubeadm(t testnode.T, subcommand, config string, flags ...string) {
	config = strings.NewReplacer("$SOCKET", testnode.Socket, "$FIRST", firstAddress, "$SECOND", secondAddress,
		"$VERSION", sh(t, "kubeadm version --output=short | grep -o 'v[0-9.]*[0-9]'"), "$OOM_SCORE", sh(t, "cat /proc/self/oom_score_adj")).Replace(config)
	testnode.WriteFile(t, "/run/kubeadm.yaml", config)
	process := testnode.StartProcess(t, "kubeadm", exec.Command("kubeadm", append([]string{subcommand, "--config=/run/kubeadm.yaml"}, flags...)...))
	process.Await(t, func() error {
		return testnode.Is("kubeadm wants a kubelet", strings.Contains(process.Log(), "Starting the kubelet"), true)
	})
	startKubelet(t)
	if process.Wait(t) != 0 {
		t.Fatalf("kubeadm failed:\n%s", process.Log())
	}
}

func startKubelet(t testnode.T) {
	kubelet = cluster.StartKubelet(t, append(strings.Fields(sh(t, ". /var/lib/kubelet/kubeadm-flags.env; echo $KUBELET_KUBEADM_ARGS")),
		"--config=/var/lib/kubelet/config.yaml", "--kubeconfig=/etc/kubernetes/kubelet.conf", "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf")...)
}

func apply(t testnode.T, manifest string) {
	t.Helper()
	command := exec.Command("kubectl", "apply", "--filename=-")
	command.Stdin = strings.NewReader(strings.ReplaceAll(manifest, "$BUSYBOX", testnode.Busybox))
	_, err := testnode.Output(command)
	testnode.Must(t, err)
}
