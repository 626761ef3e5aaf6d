//go:build integration

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const witnessPort = 8082

// witnesses are a pod on the pod network and one on the host's, which count in their logs while the runtime changes.
type witnesses struct {
	pods   []pod
	before string
}

func runWitnesses(t *testing.T) witnesses {
	const container = `
containers:
- name: app
  image: $BUSYBOX
  command: [sh, -c, "httpd -p %d -h /var/www; for i in $(seq 9999); do echo $i; sleep 0.2; done"]
  resources: {requests: {cpu: 50m, memory: 32Mi}, limits: {cpu: 200m, memory: 64Mi}}
  ports: [{containerPort: %[1]d, hostPort: %d}]`
	w := witnesses{pods: []pod{
		createPod(t, "witness", fmt.Sprintf(container, 80, witnessPort)),
		createPod(t, "host-witness", "\nhostNetwork: true"+fmt.Sprintf(container, witnessPort+1, witnessPort+1)),
	}}
	for _, p := range w.pods {
		p.awaitReady(t)
	}
	w.before = w.identity(t)
	return w
}

func (w witnesses) identity(t *testing.T) string {
	return testnode.Docker(t, "ps", "--all", "--format", "{{.ID}} {{.State}}", "--filter", "name=witness_") +
		kubectl(t, "get", w.pods[0].object(), w.pods[1].object(),
			`--output=jsonpath={range .items[*]} {.status.podIP} {.status.containerStatuses[0]['containerID','restartCount']}{end}`)
}

// wantUnharmed checks that nothing restarted, and that resize, exec, logs, stats and host ports work.
func (w witnesses) wantUnharmed(t *testing.T) {
	t.Helper()
	for _, p := range w.pods {
		// To get this done the kubelet has to look at the pod again, and it would restart what it found amiss.
		p.resize(t, "300m", "96Mi")
		testnode.Equal(t, "limits", p.exec(t, limitsScript), "100663296 30000")
		p.awaitUsage(t, func(_ podUsage, c usage) error { return between("working set", c.Memory.WorkingSetBytes, 1, 20*mib) })

		p.awaitLog(t, fmt.Sprintln(len(strings.Fields(kubectl(t, "logs", p.object())))+2))
		for i, line := range strings.Fields(kubectl(t, "logs", p.object())) {
			if line != strconv.Itoa(i+1) {
				t.Fatalf("line %d of the log of %s is %q", i+1, p, line)
			}
		}
	}
	awaitPage(t, fmt.Sprint(testnode.Address, ":", witnessPort), "hello")
	testnode.Equal(t, "containers and addresses", w.identity(t), w.before)
}

func TestKillingDockshimRestartsNoPod(t *testing.T) {
	w := runWitnesses(t)
	logged := len(kubernetes.Kubelet.Log())
	node.Shim.Kill(t)
	kubernetes.Kubelet.Await(t, func() error {
		return testnode.Is("the kubelet has missed its runtime", strings.Contains(kubernetes.Kubelet.Log()[logged:], "code = Unavailable"), true)
	})
	node.Shim.Start(t)
	w.wantUnharmed(t)
}
