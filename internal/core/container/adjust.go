package container

import (
	"context"
	"fmt"
	"reflect"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/devices"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

// createAdjusted has Docker create a container with its CDI devices, and then makes the plugins' changes: they need its id, which Docker chooses.
//
// Without the wrapper, Docker can change nothing but a container's limits. For more, the container is made a second
// time with the changes in it. Plugins see the first one go, and must ask the same of the second.
// A third try allows for a plugin that came or went in between.
func (s *Store) createAdjusted(ctx context.Context, asked translate.Spec, create func(translate.Spec) (*translate.Object, error)) error {
	const mostTries = 3
	n := s.Node()
	asked, err := devices.Resolve(asked, n.CDIDirs)
	if err != nil {
		return err
	}
	var launch *translate.ProcessDetails // What plugins were shown of the first try.
	for spec, try := asked, 1; ; try++ {
		c, err := create(spec)
		if err != nil {
			return err
		}
		wanted := asked
		err = s.Plugins.Creating(ctx, c, asked.Edits, launch, func(a translate.Adjustment) (err error) {
			launch = a.Shown
			if asked.Edits == nil && a.Spec != nil {
				wanted, err = adjustDocker(asked, a, n, c.Runtime)
			}
			if err != nil || !reflect.DeepEqual(wanted, spec) {
				return err
			}
			return s.adjust(ctx, c, asked.Edits, a)
		})
		if err != nil || reflect.DeepEqual(wanted, spec) {
			return err
		} else if try == mostTries {
			return fmt.Errorf("NRI plugins adjusted the container differently each time, which only a pod without a pause container allows: %w",
				errdefs.ErrFailedPrecondition)
		}
		if err := s.remove(ctx, c); err != nil {
			return err
		}
		spec = wanted
	}
}

// adjustDocker resolves the CDI devices again, since a plugin may have added one, or a mount that would hide one's.
func adjustDocker(asked translate.Spec, a translate.Adjustment, n *node.Node, runtime string) (translate.Spec, error) {
	adjusted, err := translate.AdjustDocker(asked, a, n.FeaturesFor(runtime))
	if err != nil {
		return adjusted, err
	}
	return devices.Resolve(adjusted, n.CDIDirs)
}

// adjust makes a container ready to start.
func (s *Store) adjust(ctx context.Context, c *translate.Object, edits *oci.Edits, a translate.Adjustment) (err error) {
	if edits != nil {
		err = s.saveEdits(c, edits, a)
	}
	if err == nil && a.Limits != (translate.Limits{}) {
		err = s.Limits.Apply(ctx, c.ID, a.Limits)
	}
	var moved string
	if a.Spec != nil && a.Spec.Linux.CgroupsPath != "" {
		moved = cgroup.FromSpec(s.Node().Driver, a.Spec.Linux.CgroupsPath)
	}
	if err == nil && (moved != "" || c.Container.GetAwaitsPlugins()) {
		s.Limits.amend(c, func(record *pb.ResourcesRecord) { record.Cgroup, record.Adjusted = moved, true })
	}
	return err
}

// saveEdits leaves a container's edits where the wrapper finds them by its id.
func (s *Store) saveEdits(c *translate.Object, edits *oci.Edits, a translate.Adjustment) error {
	edits, err := translate.AdjustEdits(*edits, a)
	if err != nil {
		return err
	}
	edits, err = translate.NamePodToHooks(*edits, c, s.Pods.Get(c.Container.GetSandboxId()).Sandbox)
	if err != nil {
		return err
	}
	return oci.NodeStore.Folder(c.ID).Save(edits)
}

// requireAdjusted refuses a container whose creation was cut short before the plugins' changes were made.
func (s *Store) requireAdjusted(c *translate.Object) error {
	if c.Container.GetAwaitsPlugins() && c.NeverStarted() && !s.Limits.Records.Get(c.ID).GetAdjusted() {
		return fmt.Errorf("container %s was never adjusted by NRI plugins, so it must be made again: %w", c.ID, errdefs.ErrFailedPrecondition)
	}
	return nil
}
