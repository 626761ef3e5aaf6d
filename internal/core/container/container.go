// Package container owns the containers of pods: their life and their limits.
//
//   - Each change that Docker shows makes a new Container, and reads take no lock.
//   - All that depends on how a container is run is left to its Launcher. Nothing asks which one that is.
//   - A container's lock, taken after its pod's, orders its start and its updates. Stops hold no lock, as a
//     grace period may be hours long.
package container

import (
	"context"
	"errors"
	"io/fs"

	"github.com/opencontainers/runc/libcontainer/system"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

// Container is one attempt of a pod's container, at one moment. It is never changed.
type Container struct {
	ID, PodID string
	// Record is what the kubelet asked for.
	Record *pb.Container
	translate.State
	// Resources are as they were last asked for, never converted back from the kernel's.
	Resources *runtimeapi.LinuxContainerResources
	// Cgroup is a path from the root of the hierarchy. An NRI plugin may have chosen it.
	Cgroup string

	launcher   Launcher
	attributes *runtimeapi.ContainerAttributes // Made once, as each list of stats needs them.
	object     *translate.Object
}

// Key implements calls.Keyed.
func (c *Container) Key() string { return c.ID }

// Object is the container as Docker shows it, for the packages that know no other kind. It is nil for nil.
func (c *Container) Object() *translate.Object {
	if c == nil {
		return nil
	}
	return c.object
}

// Status is what ContainerStatus answers.
func (c *Container) Status() *runtimeapi.ContainerStatus {
	return translate.ContainerStatus(c.object, c.Resources)
}

// Row is the container's row in a list, fit only to be sent.
func (c *Container) Row() *runtimeapi.Container { return c.object.ContainerRow() }

// Attributes head the container's stats, and are fit only to be sent.
func (c *Container) Attributes() *runtimeapi.ContainerAttributes {
	return c.attributes
}

// RuntimeSpec describes the container as an OCI spec would.
func (c *Container) RuntimeSpec(n *node.Node, p *pod.Pod) *specs.Spec {
	return p.RuntimeSpecOf(n, c.object, c.Resources, c.Cgroup)
}

// ProcessEnded asks the kernel, which knows of an exit before Docker does.
func (c *Container) ProcessEnded() bool {
	stat, err := system.Stat(c.Pid)
	return c.Pid > 0 && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || stat.State == system.Zombie || stat.State == system.Dead)
}

// Inspect fetches what a Container leaves out.
func (c *Container) Inspect(ctx context.Context, p *pod.Pod) (*translate.ProcessDetails, error) {
	return c.launcher.Inspect(ctx, c, p)
}

// ExecSync runs the command of an exec probe to its end.
func (c *Container) ExecSync(ctx context.Context, command Command) (*runtimeapi.ExecSyncResponse, error) {
	return c.launcher.ExecSync(ctx, c, command)
}

// Exec runs a command for a client.
func (c *Container) Exec(ctx context.Context, args []string, client Client) (exitCode int, _ error) {
	return c.launcher.Exec(ctx, c, args, client)
}

// Attach joins a client to the container's first process. The end of the client's input closes that of
// a stdinOnce container without a terminal, and detaches from any other.
func (c *Container) Attach(ctx context.Context, client Client) error {
	return c.launcher.Attach(ctx, c, client)
}

// ReopenLog starts a new log file, after the kubelet has renamed the old one.
func (c *Container) ReopenLog(ctx context.Context) error { return c.launcher.ReopenLog(ctx, c) }
