package container

import (
	"context"
	"fmt"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	pb "github.com/dockshim/dockshim/proto"
)

// mostTries allows for a plugin that came or went between the first two.
const mostTries = 3

// adjust asks the plugins, which need the id that Docker chose, and leaves their changes in d.spec.
//
// Docker can change nothing of a container but its limits. If the launcher can make the changes only through Docker,
// the container is made a second time with them in it. Plugins see the first one go, and must ask the same of the second.
func (s *Store) adjust(ctx context.Context, d *draft) (_ translate.Adjustment, release func(), _ error) {
	for try := 1; ; try++ {
		a, release, err := s.plugins.Creating(ctx, d.container, d)
		if err != nil {
			return a, nil, err
		}
		wanted := d.planned
		if a.Spec != nil {
			wanted, err = d.launcher.Adjust(d.planned, a)
		}
		if err == nil && wanted.SameToDocker(d.spec) {
			d.spec = wanted
			return a, release, nil
		}
		release()
		if err != nil {
			return a, nil, err
		}
		if try == mostTries {
			return a, nil, fmt.Errorf("NRI plugins adjusted the container differently each time, which only a pod with a monitor allows: %w",
				errdefs.ErrFailedPrecondition)
		}
		if err := s.discard(ctx, d); err != nil {
			return a, nil, err
		}
		if err := s.createInDocker(ctx, d, wanted); err != nil {
			return a, nil, err
		}
	}
}

// prepare makes a container ready to start.
func (s *Store) prepare(ctx context.Context, d *draft, a translate.Adjustment) error {
	c := d.container
	if err := d.launcher.Prepare(c, d.pod, d.spec); err != nil {
		return err
	}
	if a.Limits != (translate.Limits{}) {
		if err := s.SetLimits(ctx, c.ID, a.Limits); err != nil {
			return err
		}
	}
	var moved string
	if a.Spec != nil && a.Spec.Linux.CgroupsPath != "" {
		moved = oci.CgroupPath(a.Spec.Linux.CgroupsPath, s.node().Driver == cgroup.Systemd)
	}
	if moved != "" || c.Record.GetAwaitsPlugins() {
		s.amend(c.ID, func(record *pb.ResourcesRecord) { record.Cgroup, record.Adjusted = moved, true })
	}
	return nil
}

// Inspect implements Draft. Each try shows the plugins the same.
func (d *draft) Inspect(ctx context.Context) (*translate.ProcessDetails, error) {
	if d.shown == nil {
		details, err := d.container.Inspect(ctx, d.pod)
		if err != nil {
			return nil, err
		}
		d.shown = details.WithEdits(d.planned.Edits)
	}
	return d.shown, nil
}

// AddCDIDevices implements Draft.
func (d *draft) AddCDIDevices(a *translate.Adjustment, names []string) error {
	return d.launcher.AddCDIDevices(a, names)
}
