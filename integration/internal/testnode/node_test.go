//go:build integration

package testnode

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

var node = New(Config{NoShim: true})

func TestMain(m *testing.M) { node.Main(m) }

func TestNodeIsSealed(t *testing.T) {
	if os.Getppid() != 1 {
		t.Errorf("the parent is process %d, want the node's init", os.Getppid())
	}
	if link := Command(t, "ip", "-oneline", "link", "show", "eth0"); !strings.Contains(link, "eth0@eth0-end") {
		t.Errorf("the default route leads to %q, want a link that ends in the node", link)
	}
	if cgroups := ReadFile(t, "/proc/self/cgroup"); strings.Contains(cgroups, "dockshim-node") {
		t.Errorf("the host's cgroups show:\n%s", cgroups)
	}
	// The kernel has one devtmpfs, so a file that a test made there would be the host's too.
	if mounts := Command(t, "findmnt", "--noheadings", "--output", "FSTYPE", "/dev"); !strings.HasSuffix("\n"+mounts, "\ntmpfs") {
		t.Errorf("the mounts at /dev are %q, want a tmpfs on top", mounts)
	}
}

func TestACommandThatHangsFails(t *testing.T) {
	defer func(usual time.Duration) { Timeout = usual }(Timeout)
	Timeout = 50 * time.Millisecond
	_, err := Output(exec.Command("sh", "-c", "sleep 86400 & wait"))
	Contains(t, "the error", fmt.Sprint(err), "sleep 86400", "still running")
}

// Every set-up runs an image from the registry with a limit in force, so the node has its controllers.
func TestDockerRunsInNode(t *testing.T) {
	if onContainerd := Docker(t, "info", "--format", "{{.Driver}}") == "overlayfs"; onContainerd != (node.Setup == Containerd) {
		t.Errorf("the %s set-up has the wrong image store", node.Setup)
	}
	for _, separate := range []bool{false, true} {
		if separate {
			node.Dockerd.Use(t, node.Setup, DockerdOptions{SeparateContainerd: true})
		}
		limit, err := Output(exec.Command("docker", "run", "--rm", "--memory", "64m", Busybox,
			"sh", "-c", "cat /sys/fs/cgroup/memory.max || cat /sys/fs/cgroup/memory/memory.limit_in_bytes"))
		if err != nil || limit != "67108864" {
			t.Errorf("separate containerd %v: the limit is %q: %v", separate, limit, err)
		}
	}
}
