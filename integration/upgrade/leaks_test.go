//go:build integration

package upgrade

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// holdings are what pods hold on a node. Each script lists things of one kind, and the pattern picks the pods' own.
var holdings = []struct{ kind, script, pattern string }{
	{"Docker containers", "docker ps --all --format '{{.Names}}'", "."},
	{"address leases", "ls " + testnode.CNILeaseDir, `^\d`},
	{"NAT rules", "iptables-save -t nat", `CNI-(DN-)?[0-9a-f]{16}`},
	{"veth links", "ip -o link", `^\d+: veth`},
	{"pinned namespaces", "ls /run/netns", "."},
	{"CNI cache files", "find /var/lib/cni/cache -type f", "."},
	{"state files", "find " + stateDir, `[0-9a-f]{64}`},
	{"mounts", "cat /proc/self/mountinfo", `[0-9a-f]{64}`},
	{"cgroups", "find /sys/fs/cgroup -type d 2>/dev/null || true", `[0-9a-f]{64}`},
	{"processes", "ps -ewwo cgroup:2000,args | tr -s ' '", `[0-9a-f]{64}`},
}

// held returns what pods hold on the node, by kind.
func held(t *testing.T) map[string][]string {
	found := map[string][]string{}
	for _, h := range holdings {
		out, err := testnode.Output(exec.Command("sh", "-c", h.script))
		testnode.Must(t, err)
		pattern := regexp.MustCompile(h.pattern)
		for line := range strings.Lines(out) {
			if pattern.MatchString(line) {
				found[h.kind] = append(found[h.kind], line)
			}
		}
	}
	return found
}

// wantNoLeaks checks that pods hold things of every kind before remove runs, and nothing after.
func wantNoLeaks(t *testing.T, remove func()) {
	before := held(t)
	for _, h := range holdings {
		if len(before[h.kind]) == 0 {
			t.Errorf("found no %s while pods run, so a leak of them would go unseen", h.kind)
		}
	}
	remove()
	testnode.Within(t, settling, func() error {
		var errs []error
		for kind, lines := range held(t) {
			errs = append(errs, fmt.Errorf("leaked %s:\n%s", kind, strings.Join(lines, "")))
		}
		return errors.Join(errs...)
	})
}
