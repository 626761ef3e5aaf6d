// Package plain runs a container as Docker runs any other, with no edits to its OCI spec.
//
// It serves pods without a monitor: those from cri-dockerd, and new ones where the trial failed.
// Docker holds the container's output and its exit code, and runs its exec probes.
package plain

import (
	"context"

	"github.com/containerd/errdefs"
	dockercontainer "github.com/docker/docker/api/types/container"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/logcopy"
	"github.com/dockshim/dockshim/internal/docker/mirror"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/devices"
	"github.com/dockshim/dockshim/internal/host/node"
)

// Launcher implements container.Launcher.
type Launcher struct {
	engine *docker.Client
	docker *mirror.Mirror
	logs   *logcopy.Logs
	node   func() *node.Node
}

// New returns a Launcher.
func New(engine *docker.Client, docker *mirror.Mirror, logs *logcopy.Logs, node func() *node.Node) *Launcher {
	return &Launcher{engine, docker, logs, node}
}

// Plan asks Docker for as much of the container's edits as it can, and refuses the rest.
func (l *Launcher) Plan(_ *pod.Pod, in translate.ContainerInput) (translate.Spec, error) {
	spec, err := translate.ContainerSpec(in)
	if err != nil {
		return spec, err
	}
	if spec, err = translate.WithoutEdits(spec, in.Features); err != nil {
		return spec, err
	}
	return devices.LeaveToDocker(spec, l.node().CDIDirs)
}

// AddCDIDevices leaves them to Docker.
func (*Launcher) AddCDIDevices(a *translate.Adjustment, names []string) error {
	a.CDIDevices = names
	return nil
}

// Adjust looks at the CDI devices again, since a plugin may have added one, or a mount that would hide one's.
func (l *Launcher) Adjust(planned translate.Spec, a translate.Adjustment) (translate.Spec, error) {
	n := l.node()
	a.HostDevices = devices.FindOnHost(a.Spec.Linux.Devices)
	adjusted, err := translate.AdjustDocker(planned, a, n.FeaturesFor(planned.Host.Runtime))
	if err != nil {
		return adjusted, err
	}
	return devices.LeaveToDocker(adjusted, n.CDIDirs)
}

// Prepare has nothing to store: Docker has it all.
func (*Launcher) Prepare(*container.Container, *pod.Pod, translate.Spec) error { return nil }

// Start passes the barrier before the container has a process, since Docker can't hold one back.
func (l *Launcher) Start(ctx context.Context, c *container.Container, start container.Start) error {
	if err := l.logs.Follow(c.Object()); err != nil {
		return err
	}
	if start.Barrier != nil {
		if err := start.Barrier(0); err != nil {
			return err
		}
	}
	return l.docker.Start(ctx, c.ID)
}

// Inspect asks Docker.
func (l *Launcher) Inspect(ctx context.Context, c *container.Container, p *pod.Pod) (*translate.ProcessDetails, error) {
	inspected, err := l.engine.InspectContainer(ctx, c.ID)
	if err != nil {
		return nil, err
	}
	details := translate.ProcessFromInspect(inspected, p.Placement.GetHostname())
	if details.Privileged {
		devices.AddAll(details.Devices)
	}
	return details, nil
}

// Update refuses the limits that Docker can't pass on.
func (l *Launcher) Update(ctx context.Context, c *container.Container, limits translate.Limits) error {
	update, err := translate.UpdateWithoutEdits(limits, l.node().FeaturesFor(c.Runtime))
	if err != nil {
		return err
	}
	return l.UpdateInDocker(ctx, c, update)
}

// UpdateInDocker succeeds for a container that has ended. Docker may have lost it, or may not know of
// its exit yet, and fails each update until it does.
func (l *Launcher) UpdateInDocker(ctx context.Context, c *container.Container, update dockercontainer.Resources) error {
	err := l.engine.UpdateContainer(ctx, c.ID, update)
	if c.Exited() && errdefs.IsNotFound(err) || err != nil && l.node().SharesPIDs && c.ProcessEnded() {
		return nil
	}
	return err
}

// ReopenLog starts a new copy of Docker's log.
func (l *Launcher) ReopenLog(ctx context.Context, c *container.Container) error {
	return l.logs.Reopen(ctx, c.Object())
}

// Signal asks Docker.
func (l *Launcher) Signal(ctx context.Context, c *container.Container, name string) error {
	return l.engine.SignalContainer(ctx, c.ID, name)
}

// Follow keeps that copy in step.
func (l *Launcher) Follow(before, after *container.Container) error {
	return l.logs.Update(before.Object(), after.Object())
}
