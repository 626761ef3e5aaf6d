package runtimecm

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// The test binary also plays the runtime's processes, under their names. One
// lives until its input closes. These variables tell it what else to do.
const (
	envSocket   = "FAKE_SOCKET"   // listen here; "fd" is a socket that the test made
	envSilent   = "FAKE_SILENT"   // never answer
	envChildren = "FAKE_CHILDREN" // start this chain of programs, each the parent of the next
)

func TestMain(m *testing.M) {
	if _, isFake := os.LookupEnv(envSocket); !isFake {
		os.Exit(m.Run())
	}
	if err := play(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func play() error {
	if socket := os.Getenv(envSocket); socket != "" {
		listener, err := net.FileListener(os.NewFile(3, ""))
		if socket != "fd" {
			listener, err = net.Listen("unix", socket)
		}
		if err != nil {
			return err
		}
		defer listener.Close()
		if os.Getenv(envSilent) == "" {
			go answer(listener)
		}
	}
	fmt.Print(os.Getpid(), " ")
	child, rest, _ := strings.Cut(os.Getenv(envChildren), ":")
	if child == "" {
		fmt.Println()
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	}
	cmd := exec.Command(child)
	cmd.Env, cmd.Stdin, cmd.Stdout = []string{envSocket + "=", envChildren + "=" + rest}, os.Stdin, os.Stdout
	return cmd.Run()
}

func answer(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_, _ = conn.Read(make([]byte, 1024))
		_, _ = conn.Write([]byte("OK"))
		conn.Close()
	}
}

// stage is a folder of fake programs and their sockets.
type stage struct {
	testing.TB
	dir string
}

func newStage(t testing.TB) stage {
	t.Helper()
	dir, err := os.MkdirTemp("", "cm") // short, for the sockets' sake
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	self, err := os.ReadFile("/proc/self/exe")
	must(t, err)
	s := stage{t, dir}
	must(t, os.WriteFile(s.path("dockerd"), self, 0o755))
	for _, name := range []string{"containerd", "containerd-shim-runc-v2", "docker-proxy", "runc", "workload", "socat"} {
		must(t, os.Link(s.path("dockerd"), s.path(name)))
	}
	return s
}

func (s stage) path(name string) string { return filepath.Join(s.dir, name) }

func (s stage) command(program, socket string, args ...string) *exec.Cmd {
	cmd := exec.Command(s.path(program), args...)
	cmd.Env = []string{envSocket + "=" + socket}
	return cmd
}

// start returns the PIDs of a process and of its chain of children, and a function that ends them.
func (s stage) start(cmd *exec.Cmd, children ...string) (pids []int, stop func()) {
	s.Helper()
	var chain []string
	for _, child := range children {
		chain = append(chain, s.path(child))
	}
	cmd.Env, cmd.Stderr = append(cmd.Env, envChildren+"="+strings.Join(chain, ":")), os.Stderr
	stdin, err := cmd.StdinPipe()
	must(s.TB, err)
	stdout, err := cmd.StdoutPipe()
	must(s.TB, err)
	must(s.TB, cmd.Start())
	stop = func() { stdin.Close(); _ = cmd.Wait() }
	s.Cleanup(stop)
	pids = make([]int, 1+len(children))
	out := bufio.NewReader(stdout)
	for i := range pids {
		_, err := fmt.Fscan(out, &pids[i])
		must(s.TB, err)
	}
	return pids, stop
}

func (s stage) dockerd() *exec.Cmd {
	return s.command("dockerd", s.path("docker.sock"), "--containerd", s.path("containerd.sock"))
}

func (s stage) shim(namespace, socket string) *exec.Cmd {
	return s.command("containerd-shim-runc-v2", "", "-namespace", namespace, "-id", "x", "-address", s.path(socket))
}

// manager returns a Manager whose moves are only written down.
func (s stage) manager() (*Manager, *fakePlacement) {
	s.Helper()
	m, err := New(Config{DockerEndpoint: "unix://" + s.path("docker.sock")})
	must(s.TB, err)
	target := &fakePlacement{held: map[int]bool{}}
	m.target, m.limits.dir = target, s.path("limits")
	return m, target
}

type fakePlacement struct {
	held    map[int]bool
	refuses int
	asked   int
}

func (*fakePlacement) Path() string                       { return "/no-such-cgroup" }
func (*fakePlacement) Prepare(context.Context, int) error { return nil }
func (*fakePlacement) Unit() string                       { return "" }
func (*fakePlacement) CountMemory(context.Context) error  { return nil }
func (f *fakePlacement) Contains(pid int) bool            { f.asked++; return f.held[pid] }

func (f *fakePlacement) Add(pid int) error {
	if pid == f.refuses {
		return errors.New("refused")
	}
	f.held[pid] = true
	return nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
