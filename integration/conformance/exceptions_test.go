//go:build integration

package conformance

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/ginkgo"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// exceptions is the one list of the specs that don't run or don't pass, and why.
func exceptions(t *testing.T) ginkgo.Exceptions {
	// Docker 20.10 asks runc for every capability that the kernel knows, not for those that the host has.
	_, privileged := testnode.Output(exec.Command("docker", "run", "--rm", "--privileged", "--network=none", testnode.Busybox, "true"))
	const capsRefused = "unable to apply caps"
	noPrivileged := privileged != nil && strings.Contains(privileged.Error(), capsRefused)

	plain := testnode.UsesPlain()
	return ginkgo.Exceptions{
		{Applies: true, Pattern: `(?i)benchmark`, Count: 5, Cause: "benchmarks, which judge nothing"},
		{Applies: !testnode.GuestIsNode(), Pattern: `AppArmor`, Count: 9, Cause: "AppArmor profiles would be loaded into the host's kernel; make test-vm-critest runs these"},
		{
			Applies: true, Pattern: `public image with digest`, Count: 1,
			Says: "not found", Cause: "it pulls a fixed digest, which only the public registry has",
		},
		{
			Applies: testnode.UsesPause(), Pattern: `UserNamespaces`, Count: 6,
			Says: "no runtime handler found which supports user namespaces", Cause: "a pause container can't have a user namespace",
		},
		{
			Applies: plain && !node.Dockerd.HasAPI(t, "1.44"), Pattern: `(support|reject a) recursive readonly mount`, Count: 4,
			Says: "does not implement recursive readonly mounts", Cause: "Docker before 25 has no recursive read-only mounts",
		},
		{
			Applies: plain && !node.Dockerd.HasAPI(t, "1.48"), Pattern: `Image Volume.*(enforce read-only|image digest|a valid subPath)`, Count: 3,
			Says: "image volumes need Docker 28", Cause: "Docker before 28 has no image mounts",
		},
		{
			Applies: noPrivileged, Pattern: `Privileged is true|when privileged|Mount Propagation`, Count: 5,
			Says: capsRefused, Cause: "this host lacks a capability, so even docker run --privileged fails on this Docker",
		},
		{
			Applies: noPrivileged && plain, Pattern: `adding ALL capabilities`, Count: 1,
			Says: capsRefused, Cause: "this host lacks a capability, and without the hook this Docker asks for it all the same",
		},
	}
}
