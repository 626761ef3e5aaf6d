//go:build integration

package faults

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const byteOrderMark = "\ufeff"

func withCRLF(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

// onSubnet is the node's CNI config with a range that tells its pods from those of any other.
func onSubnet(n int) string {
	return strings.Replace(testnode.CNIConfig, `"10.88.0.0/16"`, fmt.Sprintf(`"10.88.0.0/16", "rangeStart": "10.88.%d.1", "rangeEnd": "10.88.%d.250"`, n, n), 1)
}

func singlePlugin(n int) string {
	return fmt.Sprintf(`{"cniVersion": "0.3.1", "name": "pods", "type": "bridge", "bridge": "cni0", "isGateway": true,
"ipam": {"type": "host-local", "subnet": "10.88.0.0/16", "rangeStart": "10.88.%d.1", "rangeEnd": "10.88.%d.250"}}`, n, n)
}

// awaitSubnet waits until new pods get their address from onSubnet(n).
func awaitSubnet(t *testing.T, n int) {
	t.Helper()
	testnode.Eventually(t, func() error {
		p := newPod(t, testnode.Idle)
		p.sandbox.PortMappings = nil
		_, ip, err := p.syncSandbox(t.Context())
		if err == nil && !strings.HasPrefix(ip, fmt.Sprintf("10.88.%d.", n)) {
			err = fmt.Errorf("the pod got %s, not an address in 10.88.%d.0/24", ip, n)
		}
		return errors.Join(err, p.remove(t.Context()))
	})
}

// statusSays returns nil if Status holds each of the words.
func statusSays(t *testing.T, words ...string) error {
	reply, err := node.Runtime.Status(t.Context(), &runtimeapi.StatusRequest{})
	for _, word := range words {
		if err == nil && !strings.Contains(reply.GetStatus().String(), word) {
			err = fmt.Errorf("the status lacks %q: %v", word, reply.GetStatus())
		}
	}
	return err
}

func TestCNIConfigsAsPeopleSaveThem(t *testing.T) {
	r := newRig(t, fake)
	// Editors leave these beside a file. Each sorts before it, and none may count.
	backups := map[string]string{}
	for _, name := range []string{"#10-pods.conflist#", ".#10-pods.conflist", ".10-pods.conflist.swp", "._10-pods.conflist", "05-old.conflist~", "05-old.conflist.bak", "05-old.conf.dpkg-old"} {
		backups[name] = onSubnet(99)
	}
	backups["10-pods.conflist"] = onSubnet(4)
	for i, files := range []map[string]string{
		{"10-pods.conflist": byteOrderMark + onSubnet(1)},
		{"10-pods.conflist": withCRLF(onSubnet(2))},
		{"10-pods.conf": byteOrderMark + withCRLF(singlePlugin(3))},
		backups,
		{"10-pods.json": singlePlugin(5)},
	} {
		testnode.Must(t, os.RemoveAll(r.cniDir))
		for name, content := range files {
			testnode.WriteFile(t, filepath.Join(r.cniDir, name), content)
		}
		awaitSubnet(t, i+1)
		testnode.Must(t, node.Condition(runtimeapi.NetworkReady))
	}
}

func TestBrokenCNIConfigIsNamedAndTheLastGoodOneStays(t *testing.T) {
	r := newRig(t, fake)
	good := onSubnet(7)
	testnode.WriteFile(t, r.cniConfigFile(), good)
	// A broken file must not hand the node to the next one in line either.
	testnode.WriteFile(t, r.cniDir+"/99-other.conflist", onSubnet(99))
	awaitSubnet(t, 7)
	for _, c := range []struct{ content, cause string }{
		{good[:len(good)/2], "unexpected end"},
		{strings.Replace(good, `"bridge",`, `"bridge"`, 1), "invalid character"},
		{strings.Replace(good, `"portmap"`, `"portmapp"`, 1), "portmapp"},
	} {
		testnode.WriteFile(t, r.cniConfigFile(), c.content)
		testnode.Eventually(t, func() error { return statusSays(t, "10-pods.conflist", c.cause) })
		testnode.Must(t, node.Condition(runtimeapi.NetworkReady))
		awaitSubnet(t, 7)
	}
	r.crash()
	testnode.Must(t, errors.Join(statusSays(t, "portmapp"), node.Condition(runtimeapi.NetworkReady)))
	awaitSubnet(t, 7)
	testnode.WriteFile(t, r.cniConfigFile(), onSubnet(8))
	awaitSubnet(t, 8)
	if statusSays(t, "portmapp") == nil {
		t.Error("the status still complains of a file that was mended")
	}
}

func TestSeccompProfilesAsPeopleSaveThem(t *testing.T) {
	const profile = `{
  "defaultAction": "SCMP_ACT_ALLOW",
  "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]
}
`
	r := newRig(t, direct)
	host := newPod(t, testnode.Idle).onHostNetwork()
	sandboxID, _, err := host.syncSandbox(t.Context())
	testnode.Must(t, err)
	path := r.dir + "/profile.json"
	confined := func(content string) (string, error) {
		testnode.WriteFile(t, path, content)
		p := host.sibling()
		p.container.Linux.SecurityContext.Seccomp = &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Localhost, LocalhostRef: path}
		return p.create(t.Context(), sandboxID, 0)
	}
	for _, content := range []string{profile, byteOrderMark + withCRLF(profile)} {
		id, err := confined(content)
		testnode.Must(t, errors.Join(err, startContainer(t.Context(), id)))
		if _, err := execSync(t.Context(), id, "mkdir", "/tmp/x"); err == nil || !strings.Contains(err.Error(), "not permitted") {
			t.Errorf("mkdir under %q: %v", content, err)
		}
	}
	// Docker takes an empty profile, or one without rules, for no confinement at all.
	for _, content := range []string{profile[:len(profile)/2], "", "{}", "null", "unconfined"} {
		_, err := confined(content)
		testnode.WantCode(t, err, codes.InvalidArgument, path)
	}
}
