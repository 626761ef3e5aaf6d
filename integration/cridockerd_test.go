//go:build integration

package integration

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/proto"
)

// startStandIn runs a program named cri-dockerd that does nothing. The script runs first, in a mount namespace
// of its own, and becomes "$@".
func startStandIn(t *testing.T, script string, flags ...string) *testnode.Process {
	t.Helper()
	const program = "/opt/stand-in/cri-dockerd"
	testnode.Command(t, "install", "-D", "/bin/bash", program)
	p := testnode.StartProcess(t, "cri-dockerd", exec.Command("unshare",
		append([]string{"--mount", "sh", "-ec", script, "-", program, "-c", "kill -STOP $$", "-"}, flags...)...))
	t.Cleanup(func() { p.Kill(t) })
	p.Await(t, func() error {
		stat := testnode.ReadFile(t, fmt.Sprintf("/proc/%d/stat", p.PID()))
		return testnode.Is("it has started", strings.Contains(stat, "(cri-dockerd) T"), true)
	})
	return p
}

func TestDockshimRefusesToStartBesideCRIDockerd(t *testing.T) {
	dir := t.TempDir()
	testnode.Must(t, os.Symlink(testnode.DockerSocket, dir+"/link.sock"))
	const tcp, absent = "--docker-endpoint=tcp://127.0.0.1:12375", "--docker-endpoint=unix:///run/stopped.sock"
	for _, c := range []struct {
		name, script string
		theirs, ours []string
	}{
		{"with default flags", `exec "$@"`, nil, nil},
		{"through a link", `exec "$@"`, []string{"--docker-endpoint", "unix://" + dir + "/link.sock"}, nil},
		{"in a container that is given the socket", `cd ` + dir + `; touch bound; mount --bind /run/docker.sock bound
			mount -t tmpfs tmpfs /run; touch /run/docker.sock; mount --bind bound /run/docker.sock; exec "$@"`, nil, nil},
		{"over TCP", `exec "$@"`, []string{tcp}, []string{tcp}},
		{"while Docker is stopped", `exec "$@"`, []string{absent}, []string{absent}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Cleanup(func() { node.Shim.Restart(t) })
			node.Shim.Stop(t)
			old := startStandIn(t, c.script, c.theirs...)
			node.Shim.Launch(t, c.ours...)
			testnode.Eventually(t, func() error {
				return testnode.Is("it has ended or serves", !node.Shim.Running() || strings.Contains(node.Shim.Log(), "Serving CRI"), true)
			})
			testnode.Contains(t, "the complaint", node.Shim.Log(), fmt.Sprint("cri-dockerd is running on the same Docker, as process ", old.PID()), "cri-docker.socket")
			if !t.Failed() {
				testnode.Equal(t, "the exit code", node.Shim.Wait(t), 1)
			}
		})
	}
}

func TestDoctorAndResetNameARunningCRIDockerd(t *testing.T) {
	t.Cleanup(func() { node.Shim.Restart(t) })
	pod := node.NewPod(t)
	old := startStandIn(t, `exec "$@"`)
	wantDoctor(t, "dockshim", "", "cri-dockerd", proto.Finding_WARN, fmt.Sprint("process ", old.PID()))
	node.Shim.Stop(t)
	_, err := testnode.Output(exec.Command(testnode.Binary, "reset", "--force"))
	testnode.Contains(t, "the complaint of reset", fmt.Sprint(err), "cri-dockerd is running")

	// The swap needs no pause between the two.
	node.Shim.Launch(t)
	old.Kill(t)
	node.Shim.Await(t, node.Ready)
	testnode.Equal(t, "the pod's output", outputOf(t, pod, "app", "echo hello", nil), "hello")
}

func TestOtherCRIDockerdsAreNoObstacle(t *testing.T) {
	startStandIn(t, `mount -t tmpfs tmpfs /run; touch /run/docker.sock; exec "$@"`) // A nested node's.
	startStandIn(t, `exec "$@"`, "--docker-endpoint=unix:///run/other-docker.sock")
	startStandIn(t, `exec setpriv --reuid=65534 "$@"`)
	pod := node.NewPod(t)
	named := pod.Run(t, "namesake", "printf cri-dockerd >/proc/$$/comm; sleep 86400 & wait")
	testnode.Eventually(t, func() error {
		return testnode.Is("the container's name", testnode.ReadFile(t, "/proc/"+named.PID(t)+"/comm"), "cri-dockerd\n")
	})
	node.Shim.Restart(t)
}

func TestDockshimRefusesToStartBesideK3ssCRIDockerd(t *testing.T) {
	t.Cleanup(func() { node.Shim.Restart(t) })
	testnode.Must(t, os.MkdirAll("/run/k3s/cri-dockerd", 0o755))
	listener, err := net.Listen("unix", "/run/k3s/cri-dockerd/cri-dockerd.sock")
	testnode.Must(t, err)
	defer listener.Close()
	node.Shim.Stop(t)
	node.Shim.Launch(t)
	testnode.Equal(t, "the exit code", node.Shim.Wait(t), 1)
	testnode.Contains(t, "the complaint", node.Shim.Log(), "k3s", "in place of --docker")
}

func TestDockshimUnderCRIDockerdsName(t *testing.T) {
	useNoShim(t)
	program := t.TempDir() + "/cri-dockerd"
	testnode.Command(t, "cp", testnode.Binary, program)
	version := testnode.Command(t, program, "--version")
	testnode.Equal(t, version+" has cri-dockerd's shape", regexp.MustCompile(`^cri-dockerd [^v\s]\S* \(\w{7}\)$`).MatchString(version), true)

	process, cri := insteadOfShim(t, exec.Command(program), "/run/cri-dockerd.sock")
	process.Signal(t, syscall.SIGHUP)
	process.Await(t, func() error {
		return testnode.Is("it has heard", strings.Contains(process.Log(), "Nothing to reload"), true)
	})
	pod := cri.NewPod(t)
	testnode.Equal(t, "the pod has a pause container", hasPause(t, pod), false)
	testnode.Equal(t, "the signals that its container ignores", outputOf(t, pod, "app", "awk '/SigIgn/ { print substr($2, 16) % 2 }' /proc/1/status", nil), "0")
	testnode.Equal(t, "doctor takes it for cri-dockerd", strings.Contains(testnode.Command(t, "dockshim", "doctor"), "cri-dockerd is running"), false)
}

// systemd would start cri-dockerd at the first connection to its socket.
func TestAStoppedCRIDockerdIsNotWoken(t *testing.T) {
	const socket = "/run/cri-dockerd.sock"
	_ = os.Remove(socket) // Another test's.
	listener, err := net.Listen("unix", socket)
	testnode.Must(t, err)
	defer listener.Close()
	var calls atomic.Int32
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			calls.Add(1)
			_ = conn.Close()
		}
	}()
	t.Cleanup(func() { node.Shim.Restart(t) })
	node.NewPod(t)
	node.Shim.Stop(t)
	for _, command := range []string{"status", "doctor", "reset"} {
		for _, name := range []string{"dockshim", "cri-dockerd"} {
			_, _ = testnode.Output(&exec.Cmd{Path: testnode.Binary, Args: []string{name, command}}) // The daemon is stopped, and a pod runs.
		}
	}
	node.Shim.Start(t)
	testnode.Equal(t, "connections", calls.Load(), 0)
}
