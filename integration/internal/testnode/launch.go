package testnode

import (
	"cmp"
	_ "embed"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	envSetups = "DOCKSHIM_DOCKER"
	envHolder = "DOCKSHIM_HOLDER"
	envBinary = "DOCKSHIM_BIN"
	envTools  = "DOCKSHIM_TOOLS"
	envLogs   = "DOCKSHIM_LOGS"
	// envInside holds the node's set-up, and tells the program that it is now inside.
	envInside = "DOCKSHIM_INSIDE_NODE"
)

//go:embed seal.sh
var sealScript string

// launch is the part that runs on the host: it gathers what a node needs, then runs this program again in
// one node after another.
func launch(t T, config Config) {
	if GuestIsNode() {
		NeedGuest(t)
	}
	setups := chosenSetups(t, cmp.Or(config.Setup, Containerd))
	tools := append([]string{"support", "images", "crictl"}, config.Tools...)
	toolDir := os.Getenv(envTools)
	if toolDir == "" {
		needed := slices.Clone(tools)
		for _, setup := range setups {
			needed = append(needed, setup.tools()...)
		}
		toolDir = filepath.Join(checkout(t), "bin", "tools")
		runAlone(t, append([]string{"integration/tools/install"}, needed...)...)
	}
	binary := os.Getenv(envBinary)
	if binary == "" {
		binary = filepath.Join(checkout(t), "bin", "test", "dockshim")
		runAlone(t, "packaging/build", filepath.Dir(binary))
		if config.Bare {
			runAlone(t, "env", "CGO_ENABLED=0", "go", "build", "-o", filepath.Dir(binary)+"/bare/", "./cmd/...")
		}
	}

	path := []string{filepath.Dir(Binary)}
	for _, tool := range tools {
		path = append(path, filepath.Join(toolDir, tool, "bin"))
	}
	env := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return !strings.HasPrefix(v, "DOCKSHIM_") && !strings.HasPrefix(v, "CRIO=") && !strings.HasPrefix(v, "CRI_DOCKERD=") && !strings.HasPrefix(v, "GO")
	})
	env = append(env, envTools+"="+toolDir, envBinary+"="+binary,
		"PATH="+strings.Join(path, ":")+":/usr/sbin:/usr/bin:/sbin:/bin")

	var failed []Setup
	for _, setup := range setups {
		if !runSealed(t, append(env, envInside+"="+string(setup))) {
			failed = append(failed, setup)
		}
	}
	if len(failed) > 0 {
		t.Fatalf("failed on %v", failed)
	}
}

// EnvOutside is the environment with which this program, run again from inside a node, makes another node within it.
func EnvOutside() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, envInside+"=") })
}

// runSealed runs this program in a new node and reports whether it succeeded. The node is gone when it returns.
func runSealed(t T, env []string) bool {
	self, err := os.Executable()
	Must(t, err)
	script, err := os.CreateTemp("", "dockshim-seal-*.sh")
	Must(t, err)
	defer os.Remove(script.Name())
	_, err = script.WriteString(sealScript)
	Must(t, err)
	Must(t, script.Close())

	seal := []string{"bash", script.Name()}
	if GuestIsNode() {
		seal = nil
	}
	argv := slices.Concat([]string{"env", "-i"}, env, seal, []string{self}, os.Args[1:])
	if os.Geteuid() != 0 {
		argv = append([]string{"sudo"}, argv...)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	// In a group of its own the script outlives a kill of ours, and cleans up. But sudo needs the terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: os.Geteuid() == 0}
	lifeline, err := cmd.StdinPipe()
	Must(t, err)

	interrupt := make(chan os.Signal, 1)
	signal.Notify(interrupt, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(interrupt)
	Must(t, cmd.Start())
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	select {
	case err := <-done:
		return err == nil
	case sig := <-interrupt:
		_ = lifeline.Close()
		<-done
		t.Fatalf("stopped by signal: %v", sig)
		return false
	}
}

func chosenSetups(t T, fallback Setup) []Setup {
	names := cmp.Or(os.Getenv(envSetups), string(fallback))
	all := []Setup{Distro, Overlay2, Containerd}
	if names == "all" {
		return all
	}
	var setups []Setup
	for name := range strings.SplitSeq(names, ",") {
		if !slices.Contains(all, Setup(name)) {
			t.Fatalf("%s names %q: want some of %v, or all", envSetups, name, all)
		}
		setups = append(setups, Setup(name))
	}
	return setups
}

func checkout(t T) string {
	return filepath.Dir(Command(t, "go", "env", "GOMOD"))
}

// runAlone runs a command in the checkout, under a lock, since nodes that start side by side share its bin folder.
func runAlone(t T, argv ...string) {
	cmd := exec.Command("flock", append([]string{"--close", "."}, argv...)...)
	cmd.Dir = checkout(t)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("%s: %v", cmd, err)
	}
}
