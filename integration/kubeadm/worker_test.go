//go:build integration

package kubeadm

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// envSteps makes this program the worker, and names the socket on which it is told its steps.
const envSteps = "DOCKSHIM_WORKER_STEPS"

// A step is something that an operator does on a node.
type step string

const (
	join            step = "join the cluster"
	upgradeDockshim step = "upgrade dockshim"
	restartDockshim step = "restart dockshim"
	restartDocker   step = "restart Docker"
	stopDaemons     step = "stop the kubelet and dockshim"
	useContainerd   step = "run the kubelet on containerd"
	runSetup        step = "run dockshim setup, and do as it says"
)

// take takes the step on the node that this process runs in.
func (s step) take(t testnode.T) {
	switch s {
	case join:
		// Only that release's programs are there, as on a real node that runs it.
		sh(t, "cd "+filepath.Dir(testnode.Binary)+"; mkdir ../today; mv * ../today; cp "+testnode.Tool(release, "bin")+"/* .")
		prepare(t, secondAddress, "second")
		node.Shim.StartWithOnly(t)
		kubeadm(t, "join", joinConfig)
	case upgradeDockshim:
		sh(t, "cd "+filepath.Dir(testnode.Binary)+"; cp --remove-destination ../today/* .")
		node.Shim.Restart(t)
	case restartDockshim:
		node.Shim.Restart(t)
	case restartDocker:
		node.Dockerd.Restart(t)
		testnode.Eventually(t, node.Ready)
	case stopDaemons:
		kubelet.Stop(t)
		node.Shim.Stop(t)
	case useContainerd:
		moveToContainerd(t)
	case runSetup:
		followSetup(t)
	default:
		t.Fatalf("no step is called %q", s)
	}
}

// takeSteps is the worker's life. It ends with the first step that fails.
func takeSteps(t testnode.T) {
	conn, err := net.Dial("unix", os.Getenv(envSteps))
	testnode.Must(t, err)
	for steps := bufio.NewScanner(conn); steps.Scan() && !t.Failed(); {
		step(steps.Text()).take(t)
		_, err := fmt.Fprintln(conn, !t.Failed())
		testnode.Must(t, err)
	}
}

// worker is the second node, as the first sees it.
type worker struct {
	process *testnode.Process
	conn    net.Conn
	pid     string // Of a process inside it.
}

var second worker

// start seals the second node, with the distribution's Docker, and links the two by a network of their own.
func (w *worker) start(t testnode.T) {
	// Both nodes see /tmp.
	dir, err := os.MkdirTemp("/tmp", "dockshim-worker-")
	testnode.Must(t, err)
	defer os.RemoveAll(dir)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: dir + "/steps"})
	testnode.Must(t, err)
	defer listener.Close()
	self, err := os.Executable()
	testnode.Must(t, err)
	program := exec.Command(self)
	program.Env = append(testnode.EnvOutside(), envSteps+"="+dir+"/steps", "DOCKSHIM_DOCKER="+string(testnode.Distro))
	w.process = testnode.StartProcess(t, "second", program)

	testnode.Must(t, listener.SetDeadline(time.Now().Add(testnode.Timeout)))
	conn, err := listener.AcceptUnix()
	if err != nil {
		t.Fatalf("the second node did not start: %v\n%s", err, w.process.Log())
	}
	file, err := conn.File()
	testnode.Must(t, err)
	defer file.Close()
	peer, err := unix.GetsockoptUcred(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	testnode.Must(t, err)
	w.conn, w.pid = conn, strconv.Itoa(int(peer.Pid))
	sh(t, "ip link add "+link+" type veth peer name "+link+" netns "+w.pid)
}

func (w *worker) do(t testnode.T, s step) {
	t.Helper()
	var done bool
	_, err := fmt.Fprintln(w.conn, s)
	if _, replyErr := fmt.Fscanln(w.conn, &done); err != nil || replyErr != nil || !done {
		t.Fatalf("the second node could not %s:\n%s", s, w.process.Log())
	}
}

// sh runs a script on the second node.
func (w *worker) sh(t testnode.T, script string) string {
	t.Helper()
	return testnode.Command(t, "nsenter", "--all", "--target", w.pid, "bash", "-eo", "pipefail", "-c", script)
}
