// Package cluster runs a one-node Kubernetes cluster, with no kube-proxy and no DNS, in a test node.
package cluster

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	// KubeletAddress serves the kubelet's stats and metrics, over plain HTTP.
	KubeletAddress = "127.0.0.1:10255"

	clusterDir = "/run/cluster"
	kubeconfig = clusterDir + "/kubeconfig"
)

// Cluster is a running cluster. Its node is called "node".
type Cluster struct {
	Kubelet *testnode.Process

	cgroupDriver string
}

// Start starts the control plane and a kubelet, points kubectl at them, and waits until pods can be made.
func Start(t testnode.T, options KubeletOptions) *Cluster {
	StartControlPlane(t)
	return Join(t, "cgroupfs", options)
}

// StartControlPlane starts all but the kubelet, and points kubectl at it. The flags are the controller manager's.
func StartControlPlane(t testnode.T, flags ...string) {
	const certFile, keyFile = clusterDir + "/tls.crt", clusterDir + "/tls.key"
	cert, key := testnode.SelfSigned(t, "localhost")
	token := rand.Text()
	testnode.WriteFile(t, certFile, cert)
	testnode.WriteFile(t, keyFile, key)
	testnode.WriteFile(t, clusterDir+"/tokens.csv", token+",admin,admin,system:masters\n")
	testnode.WriteFile(t, kubeconfig, `
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://localhost:6443", certificate-authority: `+certFile+`}}]
users: [{name: admin, user: {token: "`+token+`"}}]
contexts: [{name: test, context: {cluster: test, user: admin}}]
current-context: test
`)
	testnode.Must(t, os.Setenv("KUBECONFIG", kubeconfig))
	start := func(name string, args ...string) *testnode.Process {
		return testnode.StartProcess(t, name, exec.Command(name, args...))
	}

	start("etcd", "--data-dir", clusterDir+"/etcd")
	start("kube-apiserver", featureGates(t), "--etcd-servers=http://127.0.0.1:2379", "--allow-privileged",
		"--advertise-address="+testnode.Address, "--service-cluster-ip-range=10.96.0.0/24",
		"--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile,
		"--token-auth-file="+clusterDir+"/tokens.csv", "--authorization-mode=RBAC", "--service-account-issuer=https://localhost",
		"--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile,
	).Await(t, succeeds("get", "--raw", "/readyz"))
	start("kube-scheduler", featureGates(t), "--kubeconfig="+kubeconfig, "--leader-elect=false", "--secure-port=0")
	start("kube-controller-manager", append(flags, "--kubeconfig="+kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--root-ca-file="+certFile, "--flex-volume-plugin-dir="+clusterDir+"/volume-plugins")...,
	).Await(t, succeeds("get", "serviceaccount/default", "configmap/kube-root-ca.crt"))
}

// Join starts a kubelet for the control plane that $KUBECONFIG names. The cgroup driver is for a runtime that doesn't tell its own.
func Join(t testnode.T, cgroupDriver string, options KubeletOptions) *Cluster {
	c := &Cluster{cgroupDriver: cgroupDriver}
	c.RestartKubelet(t, options)
	t.Logf("%s", testnode.Command(t, "kubelet", "--version"))
	return c
}

// KubeletOptions vary the kubelet. The zero value is one on dockshim, with default gates for metrics.
type KubeletOptions struct {
	// Socket is that of another runtime.
	Socket        string
	RuntimeCgroup string
	StatsFromCRI  bool
	// DiskPressure has the kubelet believe that the disk of images is nearly full.
	DiskPressure bool
	// FreePIDs is the number of free process ids below which pods are evicted.
	FreePIDs int
	// Tracing is the address of a receiver of OTLP over gRPC, to which the kubelet sends every trace.
	Tracing string
}

// The kubelet rewrites some sysctls that no namespace covers. So that the host's stay as they are, it alone
// is shown files that already hold the values it wants.
const maskSysctls = `
mount --make-rprivate /proc
for s in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp)
  echo "${s#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${s%=*}"
done
exec "$@"`

// StartKubelet starts a kubelet that leaves the host's sysctls alone.
func StartKubelet(t testnode.T, flags ...string) *testnode.Process {
	args := append([]string{"--mount", "--propagation=unchanged", "bash", "-ec", maskSysctls, "-", "kubelet"}, flags...)
	return testnode.StartProcess(t, "kubelet", exec.Command("unshare", args...))
}

// RestartKubelet stops the kubelet, if it runs, starts it, and waits until the node is ready.
func (c *Cluster) RestartKubelet(t testnode.T, options KubeletOptions) {
	t.Helper()
	// The disk is the host's: how full it is must not decide anything.
	imageSpace := "100Mi"
	if options.DiskPressure {
		imageSpace = "1Ei"
	}
	var tracing string
	if options.Tracing != "" {
		tracing = `tracing: {endpoint: "` + options.Tracing + `", samplingRatePerMillion: 1000000}`
	}
	testnode.WriteFile(t, clusterDir+"/kubelet.yaml", fmt.Sprintf(`
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://%s
cgroupDriver: %s
runtimeRequestTimeout: %v
featureGates: {PodAndContainerStatsFromCRI: %t}
# Nothing outside the node can connect.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
readOnlyPort: 10255
# The default, -999, needs CAP_SYS_RESOURCE.
oomScoreAdj: %s
clusterDNS: [127.0.0.1]
# The default is under /usr, which is the host's.
volumePluginDir: %s/volume-plugins
failCgroupV1: false
failSwapOn: false
evictionHard: {memory.available: 100Mi, nodefs.available: 100Mi, imagefs.available: %s, pid.available: "%d"}
imageGCHighThresholdPercent: 100
imageMinimumGCAge: 1s
containerLogMaxSize: 1Mi
containerLogMonitorInterval: 3s
`, cmp.Or(options.Socket, testnode.Socket), c.cgroupDriver, testnode.Timeout, options.StatsFromCRI,
		strings.TrimSpace(testnode.ReadFile(t, "/proc/self/oom_score_adj")), clusterDir, imageSpace, max(options.FreePIDs, 1))+tracing)

	c.Kubelet.Stop(t)
	// With in-place resize on, kubelet 1.28 finds this file of its own corrupt, and panics.
	testnode.Must(t, os.RemoveAll("/var/lib/kubelet/pod_status_manager_state"))
	c.Kubelet = StartKubelet(t, "--config="+clusterDir+"/kubelet.yaml", "--kubeconfig="+os.Getenv("KUBECONFIG"), "--node-ip="+testnode.Address,
		"--hostname-override=node", featureGates(t), "--runtime-cgroups="+options.RuntimeCgroup)
	c.Kubelet.Await(t, func() error {
		return errors.Join(testnode.Dial("tcp", testnode.Address+":10250"), testnode.Dial("tcp", KubeletAddress))
	})
	c.Kubelet.Await(t, succeeds("wait", "node/node", "--for=condition=Ready", "--timeout=5s"))
	if !options.DiskPressure {
		c.Kubelet.Await(t, func() error {
			taints, err := testnode.Output(exec.Command("kubectl", "get", "node/node", "--output=jsonpath={.spec.taints}"))
			return errors.Join(err, testnode.Is("the node's taints", taints, ""))
		})
	}
}

func succeeds(args ...string) func() error {
	return func() error {
		_, err := testnode.Output(exec.Command("kubectl", args...))
		return err
	}
}
