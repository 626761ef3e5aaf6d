// Package wrapped runs a container through the wrapper, which applies its edits between Docker and runc.
//
// It serves pods whose holder is a process. Docker holds the container's output and its exit code, as in
// package plain, but exec probes go straight to runc.
package wrapped

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/devices"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/internal/launch/plain"
)

// Options are what a Launcher works with.
type Options struct {
	// Plain does all that needs no edits.
	Plain *plain.Launcher
	Node  func() *node.Node
	// Edits is where the wrapper looks, and Wrapper is its path. They are oci.NodeStore and wrapper.Path on a real node.
	Edits    oci.Store
	Wrapper  string
	StateDir string
	// Unreached is told of a start that failed before it came to the wrapper.
	Unreached func()
}

// Launcher implements container.Launcher.
type Launcher struct {
	plain     *plain.Launcher
	node      func() *node.Node
	edits     editStore
	wrapper   string
	unreached func()
}

// New returns a Launcher.
func New(o Options) *Launcher {
	edits := editStore{live: o.Edits, backup: oci.Store(filepath.Join(o.StateDir, "edits"))}
	return &Launcher{plain: o.Plain, node: o.Node, edits: edits, wrapper: o.Wrapper, unreached: o.Unreached}
}

// Plan names the wrapper as the container's runtime, and adds to the edits what that must know of this node.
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
	spec.Host.Runtime, spec.Host.Sysctls = n.WrapperName(trial.GetDockerRuntime()), map[string]string{oci.Guard: "1"}
	if spec.Edits.Limits, err = withExtraLimits(n, spec.Edits.Limits, in.Config.GetLinux().GetResources()); err != nil {
		return spec, err
	}
	if err := n.CompleteEdits(spec.Edits, in.Placement.GetRuntime(), p.Holder.Pid); err != nil {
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

// Prepare leaves the edits where the wrapper finds them by the container's id.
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
	edits, _ := l.edits.load(c.ID)
	return details.WithEdits(edits), nil
}

// Update changes the edits first, since the wrapper lays them over Docker's update. It puts the old ones back if that fails.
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

// ReopenLog is as for any container whose output Docker holds.
func (l *Launcher) ReopenLog(ctx context.Context, c *container.Container) error {
	return l.plain.ReopenLog(ctx, c)
}

// Follow removes the edits of a container that is gone.
func (l *Launcher) Follow(before, after *container.Container) error {
	err := l.plain.Follow(before, after)
	if after == nil {
		err = errors.Join(err, l.edits.remove(before.ID))
	}
	return err
}
