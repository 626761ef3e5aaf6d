//go:build integration

package conformance

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// exception is a group of specs that don't pass.
type exception struct {
	applies bool
	pattern string
	count   int
	// says is part of the message with which each spec fails or skips itself. Without it they are not run.
	says  string
	cause string
}

// exceptions is the one list of the specs that don't run or don't pass, and why.
func exceptions(t *testing.T) []exception {
	// Docker 20.10 asks runc for every capability that the kernel knows, not for those that the host has.
	_, privileged := testnode.Output(exec.Command("docker", "run", "--rm", "--privileged", "--network=none", testnode.Busybox, "true"))
	const capsRefused = "unable to apply caps"
	noPrivileged := privileged != nil && strings.Contains(privileged.Error(), capsRefused)

	pause := testnode.UsesPause()
	return []exception{
		{true, `(?i)benchmark`, 5, "", "benchmarks, which judge nothing"},
		{true, `AppArmor`, 9, "", "AppArmor profiles would be loaded into the host's kernel; make test-vm runs these"},
		{pause, `UserNamespaces`, 6, "no runtime handler found which supports user namespaces", "a pause container can't have a user namespace"},
		{true, `public image with digest`, 1, "not found", "it pulls a fixed digest, which only the public registry has"},

		{
			pause && !node.Dockerd.HasAPI(t, "1.44"), `(support|reject a) recursive readonly mount`, 4,
			"does not implement recursive readonly mounts", "Docker before 25 has no recursive read-only mounts",
		},
		{
			pause && !node.Dockerd.HasAPI(t, "1.48"), `Image Volume.*(enforce read-only|image digest|a valid subPath)`, 3,
			"image volumes need Docker 28", "Docker before 28 has no image mounts",
		},
		{
			noPrivileged, `Privileged is true|when privileged|adding ALL capabilities|Mount Propagation`, 6,
			capsRefused, "this host lacks a capability, so even docker run --privileged fails on this Docker",
		},
	}
}
