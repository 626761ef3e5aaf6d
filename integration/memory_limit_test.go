//go:build integration

package integration

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestADroppedMemoryLimitIsCleared(t *testing.T) {
	const cgroup, ours, theirs = "/managed/limited", "1073741824", "2147483648"
	file := "/sys/fs/cgroup" + onCgroupV2(cgroup+"/memory.max", "/memory"+cgroup+"/memory.limit_in_bytes")
	none := onCgroupV2("max", strconv.Itoa((1<<63-1)&^(os.Getpagesize()-1)))
	awaitLimit := func(want string) {
		t.Helper()
		testnode.Eventually(t, func() error {
			have, _ := os.ReadFile(file) // The cgroup may be yet to come.
			return testnode.Is("the limit", strings.TrimSpace(string(have)), want)
		})
	}
	// drop restarts dockshim with no limit, and waits until it has dealt with the old one.
	drop := func(flags ...string) {
		t.Helper()
		node.Shim.Restart(t, flags...)
		testnode.Eventually(t, func() error {
			left, _ := os.ReadDir("/run/dockshim/memory-limits")
			return testnode.Is("records of limits", len(left), 0)
		})
	}
	limit := func() {
		t.Helper()
		node.Shim.Restart(t, "--runtime-cgroups="+cgroup, "--runtime-cgroups-memory-limit="+ours)
		awaitLimit(ours)
	}
	useManager(t, testnode.DockerdOptions{})

	for _, flags := range [][]string{{"--runtime-cgroups=" + cgroup}, {"--runtime-cgroups=/managed/elsewhere"}, nil} {
		limit()
		drop(flags...)
		awaitLimit(none)
	}
	limit()
	node.Shim.Stop(t)
	testnode.Must(t, errorOf(tryReset("--force")))
	awaitLimit(none)

	// The operator sets a limit after ours, and then has one before ours.
	limit()
	node.Shim.Stop(t)
	testnode.WriteFile(t, file, theirs)
	drop("--runtime-cgroups=" + cgroup)
	awaitLimit(theirs)
	limit()
	drop()
	awaitLimit(theirs)
}
