package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// AwaitRedial has the kubelet's cAdvisor connect to a containerd that has restarted.
//
// cAdvisor dials only when the next container's cgroup appears, allows that dial 100 ms, and leaves the cgroup
// nameless if it takes longer. That is so on any runtime, and likely under emulation. So an empty cgroup goes first.
func AwaitRedial(t testnode.T) {
	t.Helper()
	root := "/sys/fs/cgroup"
	if _, err := os.Stat(root + "/cgroup.controllers"); err != nil {
		root += "/cpu"
	}
	cgroup := fmt.Sprintf("%s/%064d", root, 0)
	testnode.Must(t, os.Mkdir(cgroup, 0o755))
	defer os.Remove(cgroup)
	// A dial that was too slow is closed again, so the connection must be seen to last.
	seen := map[string]time.Time{}
	testnode.Eventually(t, func() error {
		out, err := testnode.Output(exec.Command("ss", "--unix", "--processes", "--no-header"))
		for _, inode := range dialsOfContainerd(out) {
			if since, known := seen[inode]; !known {
				seen[inode] = time.Now()
			} else if time.Since(since) > 5*time.Second {
				return nil
			}
		}
		return errors.Join(err, errors.New("the kubelet has no lasting connection to containerd"))
	})
}

// dialsOfContainerd finds, in the output of ss, the kubelet's sockets whose other end containerd has accepted.
func dialsOfContainerd(sockets string) (inodes []string) {
	const address, inode, peer = 4, 5, 7
	accepted := map[string]bool{}
	var dialled []string
	for line := range strings.Lines(sockets) {
		switch fields := strings.Fields(line); {
		case len(fields) <= peer:
		case fields[address] == testnode.ContainerdSocket:
			accepted[fields[peer]] = true
		case strings.Contains(line, `"kubelet"`):
			dialled = append(dialled, fields[inode])
		}
	}
	return slices.DeleteFunc(dialled, func(inode string) bool { return !accepted[inode] })
}
