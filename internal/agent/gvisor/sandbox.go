//go:build linux

// Package gvisor starts and asks a pod's gVisor sandbox, through runsc's command line.
//
// A sandbox is one process on the node, with a kernel and a network stack of its own, in which all of the pod's
// containers run. It takes over the addresses of a network namespace once, at its start. So dockshim starts it
// after CNI's ADD, with only a sleeper inside, and the pod's monitor then adds each container to it.
package gvisor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/holder"
	"github.com/dockshim/dockshim/internal/agent/oci"
)

// dir has a folder for each sandbox, which is runsc's --root.
const dir = "/run/dockshim/gvisor"

// Sandbox is that of one pod.
type Sandbox struct {
	// Runsc is what Resolve returned.
	Runsc []string
	PodID string
}

// Resolve takes runsc and its flags as daemon.json has them, and returns what to run for the rest of a pod's life.
func Resolve(command []string) ([]string, error) {
	program, err := exec.LookPath(command[0])
	// The sandbox must join the holder's cgroup, which is there already and is named by its path.
	return slices.Concat([]string{program}, command[1:], []string{"--ignore-cgroups=false", "--systemd-cgroup=false"}), err
}

// ID is the sandbox's name to runsc. Half of the pod's id keeps the path of runsc's socket within 107 bytes.
func (s Sandbox) ID() string { return s.PodID[:min(len(s.PodID), 32)] }

// Root is where runsc keeps its records of the sandbox and its containers.
func (s Sandbox) Root() string { return filepath.Join(dir, s.ID()) }

// Spec describes a sandbox.
type Spec struct {
	// It gets the network namespace and the cgroup of the pod's holder.
	HolderPID int
	Cgroup    string

	Hostname string
	Sysctls  map[string]string
	UID, GID uint32
	OOMScore int
}

// Start returns the sandbox's process, which outlives us. Whatever its result, emptying the cgroup and then Remove undo it.
func (s Sandbox) Start(ctx context.Context, spec Spec) (pid int, _ error) {
	bundle := filepath.Join(s.Root(), "bundle")
	pidFile := filepath.Join(bundle, "pid")
	if err := s.writeBundle(bundle, spec); err != nil {
		return 0, fmt.Errorf("describe the gVisor sandbox: %w", err)
	}
	for _, args := range [][]string{{"create", "--bundle", bundle, "--pid-file", pidFile, s.ID()}, {"start", s.ID()}} {
		if _, err := s.run(ctx, args...); err != nil {
			return 0, fmt.Errorf("start the gVisor sandbox: %w", err)
		}
	}
	text, err := os.ReadFile(pidFile)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(text))
}

func (s Sandbox) writeBundle(bundle string, spec Spec) error {
	config, configErr := json.Marshal(specs.Spec{
		Version: specs.Version, Hostname: spec.Hostname, Root: &specs.Root{Path: "rootfs", Readonly: true},
		Annotations: map[string]string{oci.ContainerTypeAnnotation: "sandbox"},
		Process: &specs.Process{
			Args: []string{"/pause"}, Cwd: "/", User: specs.User{UID: spec.UID, GID: spec.GID},
			Capabilities: &specs.LinuxCapabilities{}, NoNewPrivileges: true, OOMScoreAdj: &spec.OOMScore,
		},
		// With this mount, gVisor counts CPU and memory for each container.
		Mounts: []specs.Mount{{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: []string{"ro"}}},
		Linux: &specs.Linux{CgroupsPath: spec.Cgroup, Sysctl: spec.Sysctls, Namespaces: []specs.LinuxNamespace{
			{Type: specs.NetworkNamespace, Path: oci.NamespacePath(spec.HolderPID, specs.NetworkNamespace)},
		}},
	})
	sleeper, err := holder.Sleeper()
	if err = errors.Join(configErr, err, os.MkdirAll(s.Root(), 0o700)); err != nil {
		return err
	}
	// The sleeper must be on a file system that allows programs, which /run may not.
	if err := unix.Mount("gvisor", s.Root(), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=700"); err != nil {
		return err
	}
	root := filepath.Join(bundle, "rootfs")
	program := filepath.Join(root, "pause")
	return errors.Join(
		os.MkdirAll(root, 0o755), os.Chmod(root, 0o755), os.WriteFile(program, sleeper, 0o600), os.Chmod(program, 0o555),
		os.WriteFile(filepath.Join(bundle, "config.json"), config, 0o600),
	)
}

// Remove needs no runsc, which may have been uninstalled. It does nothing for a pod that had no sandbox.
func (s Sandbox) Remove() error {
	if _, err := os.Lstat(s.Root()); errors.Is(err, fs.ErrNotExist) || s.ID() == "" {
		return nil
	}
	_ = unix.Unmount(s.Root(), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // If it stays, the removal fails.
	return os.RemoveAll(s.Root())
}

// run returns runsc's output. That goes to files, since the sandbox keeps the descriptors of its `create` for good.
func (s Sandbox) run(ctx context.Context, args ...string) ([]byte, error) {
	stdout, err := oci.MemoryFile(nil)
	if err != nil {
		return nil, err
	}
	defer stdout.Close()
	stderr, err := oci.MemoryFile(nil)
	if err != nil {
		return nil, err
	}
	defer stderr.Close()
	cmd := exec.CommandContext(ctx, s.Runsc[0], slices.Concat(s.Runsc[1:], []string{"--root", s.Root()}, args)...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	// If we are killed, it must not go on to make what the next dockshim has already torn down. The signal follows this thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	if err := cmd.Run(); ctx.Err() != nil {
		return nil, fmt.Errorf("runsc %s: %w", args[0], context.Cause(ctx))
	} else if err != nil {
		complaint, _ := os.ReadFile(stderr.Name())
		return nil, fmt.Errorf("runsc %s: %w: %.1000s", args[0], err, strings.ToValidUTF8(string(bytes.TrimSpace(complaint)), "?"))
	}
	return os.ReadFile(stdout.Name())
}
