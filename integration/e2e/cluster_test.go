//go:build integration

// Package e2e drives a real one-node Kubernetes cluster on dockshim, as an operator would.
// The cluster has no kube-proxy and no DNS.
package e2e

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	clusterDir    = "/run/cluster"
	kubeconfig    = clusterDir + "/kubeconfig"
	runtimeCgroup = "/runtime"
)

var (
	node    = testnode.New(testnode.Config{Tools: []string{"kubernetes"}, Flags: []string{"--runtime-cgroups=" + runtimeCgroup}, Ready: startCluster})
	kubelet *testnode.Process
	// kubeletRuntimeCgroup is what dockshim status says to give the kubelet.
	kubeletRuntimeCgroup string
)

func TestMain(m *testing.M) { node.Main(m) }

func startCluster(t testnode.T) {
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
	start("kube-apiserver", "--feature-gates=ImageVolume=true", "--etcd-servers=http://127.0.0.1:2379",
		"--advertise-address="+testnode.Address, "--service-cluster-ip-range=10.96.0.0/24",
		"--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile,
		"--token-auth-file="+clusterDir+"/tokens.csv", "--authorization-mode=RBAC", "--service-account-issuer=https://localhost",
		"--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile,
	).Await(t, succeeds("get", "--raw", "/readyz"))
	controllers := start("kube-controller-manager", "--kubeconfig="+kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--root-ca-file="+certFile, "--flex-volume-plugin-dir="+clusterDir+"/volume-plugins")
	start("kube-scheduler", "--kubeconfig="+kubeconfig, "--leader-elect=false", "--secure-port=0")

	var status struct {
		Runtime struct {
			Cgroup string
		}
	}
	testnode.Must(t, json.Unmarshal([]byte(testnode.Command(t, "dockshim", "status", "-o", "json")), &status))
	kubeletRuntimeCgroup = status.Runtime.Cgroup
	restartKubelet(t, kubeletOptions{})
	controllers.Await(t, succeeds("get", "serviceaccount/default", "configmap/kube-root-ca.crt"))
	t.Logf("%s", testnode.Command(t, "kubelet", "--version"))
}

type kubeletOptions struct {
	statsFromCRI bool
	// diskPressure has the kubelet believe that the disk of images is nearly full.
	diskPressure bool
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

func restartKubelet(t testnode.T, options kubeletOptions) {
	t.Helper()
	// The disk is the host's: how full it is must not decide anything.
	imageSpace := "100Mi"
	if options.diskPressure {
		imageSpace = "1Ei"
	}
	testnode.WriteFile(t, clusterDir+"/kubelet.yaml", fmt.Sprintf(`
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://%s
featureGates: {ImageVolume: true, PodAndContainerStatsFromCRI: %t}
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
evictionHard: {memory.available: 100Mi, nodefs.available: 100Mi, imagefs.available: %s}
imageGCHighThresholdPercent: 100
imageMinimumGCAge: 1s
containerLogMaxSize: 1Mi
containerLogMonitorInterval: 3s
`, testnode.Socket, options.statsFromCRI, strings.TrimSpace(testnode.ReadFile(t, "/proc/self/oom_score_adj")), clusterDir, imageSpace))

	kubelet.Stop(t)
	kubelet = testnode.StartProcess(t, "kubelet", exec.Command("unshare", "--mount", "--propagation=unchanged", "bash", "-ec", maskSysctls, "-",
		"kubelet", "--config="+clusterDir+"/kubelet.yaml", "--kubeconfig="+kubeconfig, "--node-ip="+testnode.Address,
		"--runtime-cgroups="+kubeletRuntimeCgroup))
	kubelet.Await(t, succeeds("get", "--raw", "/api/v1/nodes/node/proxy/healthz"))
	kubelet.Await(t, succeeds("wait", "node/node", "--for=condition=Ready", "--timeout=5s"))
	if !options.diskPressure {
		kubelet.Await(t, func() error {
			taints, err := tryKubectl("get", "node/node", "--output=jsonpath={.spec.taints}")
			return errors.Join(err, testnode.Is("the node's taints", taints, ""))
		})
	}
}

// useKubelet restarts the kubelet with options, and without them when the test ends.
func useKubelet(t *testing.T, options kubeletOptions) {
	t.Helper()
	t.Cleanup(func() { restartKubelet(t, kubeletOptions{}) })
	restartKubelet(t, options)
}
