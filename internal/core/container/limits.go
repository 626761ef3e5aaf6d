package container

import (
	"context"
	"errors"
	"fmt"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	pb "github.com/dockshim/dockshim/proto"
)

// Update changes the limits that it names, and keeps the rest.
func (s *Store) Update(ctx context.Context, prefix string, asked *runtimeapi.LinuxContainerResources) error {
	c, err := s.Find(prefix)
	if err != nil {
		return err
	}
	limits, release, err := s.plugins.Updating(ctx, c, asked)
	if err != nil {
		return err
	}
	defer release()
	if err := s.SetLimits(ctx, c.ID, limits); err != nil {
		return err
	}
	release()
	s.plugins.Updated(ctx, c)
	return nil
}

// SetLimits is Update without the plugins. It takes a full id, which may be that of a container that is being created.
func (s *Store) SetLimits(ctx context.Context, id string, limits translate.Limits) error {
	unlock, err := s.locks.Lock(ctx, id, calls.Exclusive)
	if err != nil {
		return err
	}
	defer unlock()
	c, n := s.All().Get(id), s.node()
	if c == nil {
		return fmt.Errorf("container %q: %w", id, errdefs.ErrNotFound)
	}
	if limits.Resources, err = translate.MergeLimits(c.Resources, limits.Resources); err != nil {
		return err
	}
	extra := ExtraLimits(limits.Resources)
	if err := n.Cgroups.CheckLimits(extra); err != nil {
		return err
	}
	if err := c.launcher.Update(ctx, c, limits); err != nil {
		return err
	}
	if err := n.Cgroups.UpdateLimits(ctx, n.Driver, c.Cgroup, ExtraLimits(c.Resources), extra); err != nil {
		return err
	}
	// The record comes last: until the status shows the new limits, the kubelet keeps asking for them.
	s.amend(id, func(record *pb.ResourcesRecord) { record.Resources = limits.Resources })
	return nil
}

// ExtraLimits are those that Docker's API has no field for.
func ExtraLimits(r *runtimeapi.LinuxContainerResources) cgroup.Limits {
	limits := cgroup.Limits{Unified: r.GetUnified(), Hugepages: map[string]uint64{}}
	for _, pages := range r.GetHugepageLimits() {
		limits.Hugepages[pages.GetPageSize()] = pages.GetLimit()
	}
	return limits
}

// writeExtraLimits needs the container's lock.
func (s *Store) writeExtraLimits(ctx context.Context, c *Container) error {
	n := s.node()
	return n.Cgroups.ApplyLimits(ctx, n.Driver, c.Cgroup, ExtraLimits(c.Resources))
}

// restoreLimits is for a container that started with no call there to write its extra limits.
func (s *Store) restoreLimits(ctx context.Context, id string) error {
	return s.locks.With(ctx, id, calls.Exclusive, func() error {
		if c := s.All().Get(id); c != nil && c.Running() {
			return s.writeExtraLimits(ctx, c)
		}
		return nil
	})
}

// Upkeep undoes a reload of systemd, which resets the limits that it was never told of, and tidies the records.
// Call it only while Docker is in touch.
func (s *Store) Upkeep() (err error) {
	if n := s.node(); n.SystemdOwnsV2() {
		for _, c := range s.All().Where((*Container).Running) {
			if !s.locks.Wanted(c.ID) {
				err = errors.Join(err, n.Cgroups.RestoreLimits(c.Cgroup, s.Latest(c).Resources.GetUnified()))
			}
		}
	}
	s.updates.Flush()
	return errors.Join(err, s.updates.RemoveIf(s.docker.Lacks))
}
