//go:build integration

package features

import (
	"os"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const tenantNetwork = `{"cniVersion": "1.0.0", "name": "tenant", "plugins": [
	{"type": "bridge", "bridge": "tenant0", "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.99.0.0/16"}}]}`

func leased(ip string) bool {
	return errorOf(os.Stat(pick(strings.HasPrefix(ip, "10.99."), "/var/lib/cni/networks/tenant", testnode.CNILeaseDir)+"/"+ip)) == nil
}

func TestEachHandlerGetsItsOwnNetwork(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		for handler, subnet := range map[string]string{"": "10.88.", nested: "10.88.", tenant: "10.99."} {
			pod := r.run(t, podConfig(t), handler)
			ip := pod.IP(t)
			testnode.Contains(t, "the address of a pod of '"+handler+"'", ip, subnet)
			testnode.Equal(t, "it is leased", leased(ip), true)
			pod.Stop(t)
			testnode.Equal(t, "it is leased after the stop", leased(ip), false)
		}
	})
	testnode.Contains(t, "the doctor", doctor(t, "handlers.*"+tenant), "OK", `network "tenant"`)
	testnode.Contains(t, "the doctor, of a misspelled name", doctor(t, "handlers", "--runtime-cni-conf-dirs=tenat=/etc"), "WARN", `"tenat"`)
}

func TestAHandlersPodsNeverGetTheUsualNetwork(t *testing.T) {
	const file = tenantCNIDir + "/10-tenant.conflist"
	defer testnode.WriteFile(t, file, tenantNetwork)
	r := dockshim()
	earlier := r.run(t, podConfig(t), tenant)
	ip := earlier.IP(t)

	testnode.WriteFile(t, file, tenantNetwork[:40])
	node.Shim.Restart(t)
	testnode.Contains(t, "an address while the file is half written", r.run(t, podConfig(t), tenant).IP(t), "10.99.")

	testnode.Must(t, os.Remove(file))
	r.wantError(t, errorOf(r.TryRunPod(t, podConfig(t), tenant)), "not ready", tenantCNIDir)
	testnode.Must(t, node.Condition(runtimeapi.NetworkReady))
	testnode.Contains(t, "another pod's address", r.RunPod(t, podConfig(t)).IP(t), "10.88.")
	testnode.Contains(t, "the doctor", doctor(t, "handlers.*"+tenant), "WARN", "refused")

	// Its network is neither the node's nor in any folder now.
	t.Cleanup(func() { node.Shim.Restart(t) })
	node.Shim.Stop(t)
	node.Shim.StartWithOnly(t)
	earlier.Stop(t)
	testnode.Equal(t, "the earlier pod's address is leased after its stop", leased(ip), false)
}
