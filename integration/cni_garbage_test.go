//go:build integration

package integration

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestOnlyOurOwnLostAttachmentsAreCollected(t *testing.T) {
	// The plugin stands for one of CNI 1.1, whose GC frees each lease that it is not told to keep.
	const config = `{"cniVersion": "1.1.0", "name": "add-on", "plugins": [{"type": "add-on", "ipam": {"type": "host-local", "subnet": "10.91.0.0/24"}}]}`
	installAddOn(t, `#!/bin/bash
config=$(cat)
case $CNI_COMMAND in
ADD | DEL) exec /opt/cni/bin/ptp <<<"${config//\"1.1.0\"/\"1.0.0\"}" ;;
GC) for lease in `+addOnLeases+`10.*; do grep -qF "$(head -n 1 $lease | tr -d '\r')" <<<"$config" || rm $lease; done ;;
esac
`)
	testnode.WriteFile(t, addOnConfig, config)
	list, err := libcni.NetworkConfFromBytes([]byte(config))
	testnode.Must(t, err)
	pod := node.NewPod(t)
	t.Cleanup(func() { node.Shim.Restart(t) })
	kept := map[string]string{"a running pod's": addOnLeases + pod.IP(t)}
	node.Shim.Stop(t)

	// attach makes an attachment as a runtime would, and returns its lease.
	attach := func(digit, namespacePrefix, cache string, loseNamespace bool) string {
		id := strings.Repeat(digit, 64)
		testnode.Command(t, "ip", "netns", "add", namespacePrefix+id)
		cni := libcni.NewCNIConfigWithCacheDir([]string{testnode.CNIBinDir}, cache, nil)
		target := &libcni.RuntimeConf{ContainerID: id, NetNS: "/var/run/netns/" + namespacePrefix + id, IfName: "eth0", Args: [][2]string{{"IgnoreUnknown", "1"}}}
		raw, err := cni.AddNetworkList(t.Context(), list, target)
		testnode.Must(t, err)
		result, err := current.NewResultFromResult(raw)
		testnode.Must(t, err)
		lease := addOnLeases + result.IPs[0].Address.IP.String()
		t.Cleanup(func() { _, _ = os.Remove(lease), os.Remove(cache+"/results/add-on-"+id+"-eth0") })
		if remove := func() { testnode.Command(t, "ip", "netns", "delete", namespacePrefix+id) }; loseNamespace {
			remove()
		} else {
			t.Cleanup(remove)
		}
		return lease
	}
	const cache = "/var/lib/cni/cache"
	kept["another runtime's, in our cache"] = attach("1", "cni-", cache, true)
	kept["another runtime's, in its own"] = attach("2", "cni-", t.TempDir(), false)
	kept["ours, whose namespace may be in use"] = attach("3", "dockshim-", cache, false)
	// Its id sorts last, so the others have had their turn once it is gone.
	lost := attach("f", "dockshim-", cache, true)

	node.Shim.Start(t)
	testnode.Eventually(t, func() error {
		return testnode.Is("the lost lease is free", errors.Is(errorOf(os.Stat(lost)), fs.ErrNotExist), true)
	})
	node.Shim.Stop(t) // The collection has then ended.
	for whose, lease := range kept {
		testnode.Equal(t, "the error for the lease that is "+whose, errorOf(os.Stat(lease)), nil)
	}
}
