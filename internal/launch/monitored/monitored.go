// Package monitored runs a container under its pod's monitor, which applies its edits, writes its log, runs its execs and saves its exit.
//
// Docker still makes the container, and starts it. It is the default on Docker 23 and later, which can name a shim of ours.
package monitored

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/mirror"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/devices"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/internal/launch/plain"
)

// driverRest is how long Docker's default log driver is passed over after it has failed a start.
const driverRest = 10 * time.Minute

// Options are what a Launcher works with.
type Options struct {
	// Plain does all that needs no edits.
	Plain    *plain.Launcher
	Docker   *mirror.Mirror
	Monitors *Monitors
	Node     func() *node.Node
	StateDir string
	// Unreached is told of a start that failed before it came to our shim binary.
	Unreached func()
}

// Launcher implements container.Launcher.
type Launcher struct {
	plain     *plain.Launcher
	docker    *mirror.Mirror
	monitors  *Monitors
	node      func() *node.Node
	edits     editStore
	unreached func()
	// driverFailedAt is when Docker's default log driver last failed a start, in nanoseconds since the epoch.
	driverFailedAt atomic.Int64
}

// New returns a Launcher.
func New(o Options) *Launcher {
	edits := editStore{live: o.Monitors.home.Containers(), backup: oci.Store(filepath.Join(o.StateDir, "edits"))}
	return &Launcher{plain: o.Plain, docker: o.Docker, monitors: o.Monitors, node: o.Node, edits: edits, unreached: o.Unreached}
}

// Plan names our shim binary as the container's runtime, and adds to the edits what the monitor must know.
func (l *Launcher) Plan(p *pod.Pod, in translate.ContainerInput) (translate.Spec, error) {
	n, trial := l.node(), in.Placement.GetTrial()
	in.AwaitsPlugins = false // It can't start anyway until Prepare has stored its edits.
	spec, err := translate.ContainerSpec(in)
	if err == nil && !trial.GetRecursiveReadOnly() {
		err = translate.RefuseRecursiveReadOnly(in.Config.GetMounts())
	}
	if err != nil {
		return spec, err
	}
	spec = spec.WithDockersLogDriver(n.LogDriver, trial.GetLogDriverProblem() != "" || time.Since(time.Unix(0, l.driverFailedAt.Load())) < driverRest)
	spec = spec.WithMonitor(n.WrapperName(trial.GetDockerRuntime()), p.ID, in.Placement)
	if spec.Edits.Limits, err = withExtraLimits(n, spec.Edits.Limits, in.Config.GetLinux().GetResources()); err != nil {
		return spec, err
	}
	if sandbox := p.GVisor(); sandbox != nil {
		spec.Edits.Runtime, spec.Edits.HolderPID = sandbox.Runsc, p.Holder.Pid
	} else if err := n.CompleteEdits(spec.Edits, in.Placement.GetRuntime(), p.Holder.Pid); err != nil {
		return spec, err
	}
	return devices.AddToEdits(spec, n.CDIDirs)
}

// withExtraLimits puts them in the edits too, so that they are in force before the first instruction.
func withExtraLimits(n *node.Node, limits oci.Limits, r *runtimeapi.LinuxContainerResources) (oci.Limits, error) {
	extra, err := n.Cgroups.ForRuntime(container.ExtraLimits(r))
	limits.Unified = extra.Unified
	for _, size := range slices.Sorted(maps.Keys(extra.Hugepages)) {
		limits.Hugepages = append(limits.Hugepages, specs.LinuxHugepageLimit{Pagesize: size, Limit: extra.Hugepages[size]})
	}
	return limits, err
}

// AddCDIDevices reads what they add from the node's files.
func (l *Launcher) AddCDIDevices(a *translate.Adjustment, names []string) error {
	return devices.Inject(a, names, l.node().CDIDirs)
}

// Adjust changes only the edits.
func (*Launcher) Adjust(spec translate.Spec, a translate.Adjustment) (_ translate.Spec, err error) {
	spec.Edits, err = translate.AdjustEdits(*spec.Edits, a)
	return spec, err
}

// Prepare leaves the edits where the monitor finds them by the container's id.
func (l *Launcher) Prepare(c *container.Container, p *pod.Pod, spec translate.Spec) error {
	edits, err := translate.NamePodToHooks(*spec.Edits, c.Object(), p.Sandbox)
	if err != nil {
		return err
	}
	return l.edits.save(c.ID, edits)
}

// Inspect adds the edits, unless Prepare has yet to store them.
func (l *Launcher) Inspect(ctx context.Context, c *container.Container, p *pod.Pod) (*translate.ProcessDetails, error) {
	details, err := l.plain.Inspect(ctx, c, p)
	if err != nil {
		return nil, err
	}
	return details.WithEdits(l.Edits(c.ID)), nil
}

// Update changes the edits first, since they are laid over Docker's update. It puts the old ones back if that fails.
func (l *Launcher) Update(ctx context.Context, c *container.Container, limits translate.Limits) error {
	n := l.node()
	update, small, err := translate.UpdateSpec(limits.Resources, n.FeaturesFor(c.Runtime))
	if err != nil {
		return err
	}
	if c.Exited() {
		return l.plain.UpdateInDocker(ctx, c, update)
	}
	old, err := l.edits.load(c.ID)
	if err != nil {
		return err
	}
	edits := *old
	if limits.Other != nil {
		if edits.Adjustment, err = old.Adjustment.With(&specs.Spec{Linux: &specs.Linux{Resources: limits.Other}}); err != nil {
			return err
		}
	}
	if edits.Limits, err = withExtraLimits(n, small, limits.Resources); err != nil {
		return err
	}
	if err := l.edits.save(c.ID, &edits); err != nil {
		return err
	}
	if err := l.plain.UpdateInDocker(ctx, c, update); err != nil {
		return errors.Join(err, l.edits.save(c.ID, old))
	}
	return nil
}

// Follow removes the edits of a container that is gone. The monitor has finished its log before it saves an exit.
func (l *Launcher) Follow(before, after *container.Container) error {
	if after != nil {
		return nil
	}
	return l.edits.remove(before.ID)
}
