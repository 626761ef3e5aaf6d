// Package testnode gives tests a Linux node of their own, with a real Docker, CNI plugins, a registry and
// the built dockshim, and leaves the host as it found it.
//
// A test binary runs itself again inside a fresh node, once for each Docker set-up asked for, so tests use
// plain paths, addresses and process ids. All tests of a package share that node: one that restarts or
// reconfigures a daemon must not be parallel, and must put things back.
//
//	var node = testnode.New(testnode.Config{})
//
//	func TestMain(m *testing.M) { node.Main(m) }
//
// The environment chooses what runs:
//
//	DOCKSHIM_DOCKER   set-ups, separated by commas: distro, overlay2, containerd (the default), or all
//	DOCKSHIM_HOLDER   pause, to run dockshim with --pod-holder=pause, or plain, with --pod-monitor=false
//	DOCKSHIM_BIN      a dockshim that make has built, to use instead of building one
//	DOCKSHIM_TOOLS    a copy of bin/tools, to use instead of installing any
//	DOCKSHIM_LOGS     a folder that receives the node's /var/log at the end
//	DOCKSHIM_GUEST    set by integration/vm/suite, where the whole guest is the node
//
// Given DOCKSHIM_BIN and DOCKSHIM_TOOLS, a test binary needs neither Go nor the checkout. Of the rest of
// the environment, only DOCKSHIM_*, CRIO, CRI_DOCKERD and GO* reach the node.
package testnode

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Where things are in a node.
const (
	Address      = "192.0.2.10"
	Socket       = "/run/dockshim.sock"
	DockerSocket = "/run/docker.sock"
	NRISocket    = "/var/run/nri/nri.sock"
	// Binary is the node's own copy of dockshim. It is on PATH, as are docker, crictl and the Config's tools.
	Binary = "/var/lib/bin/dockshim"
	// ShimBinary is where dockshim puts the program that it carries, for containerd to run.
	ShimBinary = "/opt/containerd/bin/containerd-shim-dockshim-v1"
	// KeptShimBinary is the copy in the default state folder.
	KeptShimBinary = "/var/lib/dockshim/bin/containerd-shim-dockshim-v1"
)

// Config says what a package's node holds. The zero value is a node with dockshim running on its defaults.
type Config struct {
	// Setup is the Docker to use when DOCKSHIM_DOCKER names none.
	Setup Setup
	// Tools names what else integration/tools/install must provide, such as "critest" or "kubernetes".
	Tools []string
	// Dockerd holds the options that dockerd starts with.
	Dockerd DockerdOptions
	// Flags are given to dockshim at every start.
	Flags []string
	// Bare also builds both programs as go install would, for Built.
	Bare bool
	// NoShim leaves it to the tests to start dockshim.
	NoShim bool
	// Prepare runs in the node before dockerd starts.
	Prepare func(T)
	// Ready runs in the node once all else is up.
	Ready func(T)
}

// Node is the node that this process runs in.
type Node struct {
	*CRI
	Dockerd *Dockerd
	Shim    *Shim
	// Setup is the Docker that the node started with.
	Setup Setup

	config Config
}

// New describes a node. It exists once Main or Run has been called.
func New(config Config) *Node { return &Node{config: config} }

// Main runs a package's tests in the node, and exits.
func (n *Node) Main(m *testing.M) {
	// Both Dockers, since a test may swap one for the other.
	n.config.Tools = append(n.config.Tools, append(Distro.tools(), Containerd.tools()...)...)
	n.Run(func(t T) {
		if m.Run() != 0 {
			t.Fatalf("tests failed on the %s set-up", n.Setup)
		}
	})
}

// Run is Main for a program that isn't a test. It runs main in the node, and exits.
func (n *Node) Run(main func(T)) {
	RunProgram(func(t T) {
		setup, inside := os.LookupEnv(envInside)
		if !inside {
			launch(t, n.config)
			return
		}
		n.boot(t, Setup(setup))
		main(t)
	})
}

func (n *Node) boot(t T, setup Setup) {
	if GuestIsNode() {
		Timeout = GuestTimeout
		clearGuest(t)
		// dockerd gives a containerd of its own too little time to start under emulation.
		n.config.Dockerd.SeparateContainerd = true
	}
	if dir := os.Getenv(envLogs); dir != "" {
		t.Cleanup(func() { Command(t, "cp", "-rT", "/var/log", filepath.Join(dir, string(setup))) })
	}
	Command(t, "install", "-D", os.Getenv(envBinary), Binary)
	Command(t, "mkdir", "-p", filepath.Dir(CNIBinDir))
	Command(t, "cp", "-rs", Tool("support", "cni")+"/", CNIBinDir)
	WriteFile(t, CNIConfigFile, CNIConfig)
	UseCrictlOn(t, Socket)
	if n.config.Prepare != nil {
		n.config.Prepare(t)
	}
	StartRegistry(t)

	n.Setup = setup
	n.CRI = Connect(t, Socket)
	n.Shim = &Shim{cri: n.CRI, flags: n.config.Flags}
	n.Dockerd = &Dockerd{Setup: setup, Options: n.config.Dockerd, shim: n.Shim}
	n.Dockerd.Start(t)
	t.Logf("%s set-up: %s", setup, Docker(t, "info", "--format",
		"Docker {{.ServerVersion}}, storage driver {{.Driver}}, cgroup v{{.CgroupVersion}}"))

	if UsesPlain() {
		n.Shim.flags = append([]string{"--pod-monitor=false"}, n.Shim.flags...)
	} else if UsesPause() {
		n.Shim.flags = append([]string{"--pod-holder=pause"}, n.Shim.flags...)
	}
	if !n.config.NoShim {
		n.Shim.Start(t)
	}
	if n.config.Ready != nil {
		n.config.Ready(t)
	}
}

// UsesPause reports whether this run gives pods pause containers.
func UsesPause() bool { return os.Getenv(envHolder) == "pause" || UsesPlain() }

// UsesPlain reports whether they also do without a monitor.
func UsesPlain() bool { return os.Getenv(envHolder) == "plain" }

// Built returns the path of another program that was built with the node's dockshim, as in Built("bare", "dockshim").
func Built(elem ...string) string {
	return filepath.Join(filepath.Dir(os.Getenv(envBinary)), filepath.Join(elem...))
}

// Tool returns the path of something that integration/tools/install provided, as in Tool("docker", "bin", "containerd").
func Tool(name string, elem ...string) string {
	return filepath.Join(os.Getenv(envTools), name, filepath.Join(elem...))
}

// Command runs a program that must succeed, and returns its standard output without surrounding space.
func Command(t T, name string, args ...string) string {
	t.Helper()
	out, err := Output(exec.Command(name, args...))
	Must(t, err)
	return out
}

// Output runs cmd and returns its standard output without surrounding space. An error quotes its standard error.
func Output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := runOrKill(cmd)
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(cmd.Args, " "), err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(stdout.String()), err
}

// runOrKill ends a command that hangs, so that its test fails by name and the others still run.
func runOrKill(cmd *exec.Cmd) error {
	limit := 3 * Timeout    // The command may have waits of its own.
	cmd.WaitDelay = Timeout // Its children may hold its output open.
	if err := cmd.Start(); err != nil {
		return err
	}
	watchdog := time.AfterFunc(limit, func() { _ = cmd.Process.Kill() })
	err := cmd.Wait()
	if !watchdog.Stop() {
		return fmt.Errorf("it was still running after %v", limit)
	}
	return err
}

// Shell runs a bash script, every command of which must succeed.
func Shell(t T, script string) string {
	t.Helper()
	return Command(t, "bash", "-eo", "pipefail", "-c", script)
}

// Kubectl runs kubectl, which must succeed.
func Kubectl(t T, args ...string) string {
	t.Helper()
	return Command(t, "kubectl", args...)
}

// Docker runs the docker command, which must succeed.
func Docker(t T, args ...string) string {
	t.Helper()
	return Command(t, "docker", args...)
}

// Crictl runs crictl against dockshim. It must succeed.
func Crictl(t T, args ...string) string {
	t.Helper()
	return Command(t, "crictl", args...)
}

// UseCrictlOn points crictl at a runtime's socket.
func UseCrictlOn(t T, socket string) {
	WriteFile(t, "/etc/crictl.yaml", "runtime-endpoint: unix://"+socket+"\nimage-endpoint: unix://"+socket+"\ntimeout: 120\n")
}

// WriteFile writes a file, and makes its folder if need be.
func WriteFile(t T, path, content string) {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.WriteFile(path, []byte(content), 0o644))
}

// ReadFile returns the content of a file that must exist.
func ReadFile(t T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	Must(t, err)
	return string(content)
}
