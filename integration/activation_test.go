//go:build integration

package integration

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// activated prepares a dockshim as systemd starts one, with a socket that already listens.
func activated(t *testing.T, socket string, flags ...string) *exec.Cmd {
	_ = os.Remove(socket) // Another test's.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	testnode.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	file, err := listener.File()
	testnode.Must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	cmd := exec.Command("sh", append([]string{"-c", `LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" "$@"`, testnode.Binary}, flags...)...)
	cmd.ExtraFiles = []*os.File{file}
	return cmd
}

func TestSocketActivation(t *testing.T) {
	const socket, flag = "/run/passed.sock", "--container-runtime-endpoint="
	for _, c := range []struct {
		name, passed string
		flags        []string
	}{
		{"fd://", socket, []string{flag + "fd://"}},
		{"another path to the same file", socket, []string{flag + "unix:///var" + socket}},
		{"the default", testnode.Socket, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			node.Shim.Stop(t)
			t.Cleanup(func() { node.Shim.Restart(t) })
			cmd := activated(t, c.passed, c.flags...)
			node.Shim.Process = testnode.StartProcess(t, "dockshim", cmd)
			node.Shim.Await(t, testnode.Connect(t, c.passed).Ready)
			node.Shim.Stop(t)
			if _, err := os.Stat(c.passed); err != nil {
				t.Errorf("the socket is systemd's, and must outlast dockshim: %v", err)
			}
		})
	}

	t.Run("a socket whose file cri-dockerd has replaced", func(t *testing.T) {
		cmd := activated(t, socket, flag+socket)
		testnode.Must(t, os.Remove(socket))
		stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
		testnode.Must(t, err)
		stale.SetUnlinkOnClose(false)
		testnode.Must(t, stale.Close())
		_, cri := insteadOfShim(t, cmd, socket)
		testnode.Equal(t, "the output", cri.NewPod(t).Run(t, "app", "echo hello").Output(t), "hello")
	})

	node.Shim.Stop(t)
	defer node.Shim.Start(t)
	output, err := exec.Command(testnode.Binary, flag+"fd://").CombinedOutput()
	if err == nil || !strings.Contains(string(output), "fd://") {
		t.Errorf("fd:// with no socket passed: %v: %s", err, output)
	}
}
