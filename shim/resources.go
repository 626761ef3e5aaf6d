package shim

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/runc/libcontainer/system"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/cgroup"
	"github.com/dockshim/dockshim/internal/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// UpdateContainerResources changes the limits that it names, and keeps the rest.
func (s *service) UpdateContainerResources(ctx context.Context, r *runtimeapi.UpdateContainerResourcesRequest) (*runtimeapi.UpdateContainerResourcesResponse, error) {
	if r.GetWindows() != nil {
		return nil, fmt.Errorf("windows: not supported: this is a Linux node: %w", errdefs.ErrFailedPrecondition)
	}
	c, err := s.findContainer(r.GetContainerId())
	if err != nil {
		return nil, err
	}
	release, err := s.locks.Acquire(ctx, c.ID, exclusive)
	if err != nil {
		return nil, err
	}
	defer release()

	old := s.resourcesOf(c)
	merged, limits, err := translate.UpdateResources(old, r.GetLinux(), s.nodeFor(c.Runtime))
	if err != nil {
		return nil, err
	}
	if err := s.cgroups.CheckLimits(extraLimits(merged)); err != nil {
		return nil, err
	}
	// The record comes last: until the status shows the new limits, the kubelet keeps asking for them.
	if err := s.engine.UpdateContainer(ctx, c.ID, limits); err != nil && !s.hasJustExited(c) {
		return nil, err
	}
	if err := s.cgroups.UpdateLimits(ctx, s.cgroupDriver(), s.cgroupOf(c), extraLimits(old), extraLimits(merged)); err != nil {
		return nil, err
	}
	s.resources.Keep(c.ID, &pb.ResourcesRecord{Resources: merged})
	return &runtimeapi.UpdateContainerResourcesResponse{}, nil
}

// hasJustExited reports whether a container that was last seen running has lost its process. Until Docker
// learns of that, it fails each update.
func (s *service) hasJustExited(c *translate.Object) bool {
	if c.Pid == 0 || !s.engine.Daemon().SharesPIDs {
		return false
	}
	stat, err := system.Stat(c.Pid)
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || stat.State == system.Zombie || stat.State == system.Dead
}

// resourcesOf is what was asked for, never a value converted back from the kernel's.
func (s *service) resourcesOf(c *translate.Object) *runtimeapi.LinuxContainerResources {
	if updated := s.resources.Get(c.ID); updated != nil {
		return updated.GetResources()
	}
	return c.Container.GetResources()
}

// extraLimits are those that Docker's API has no field for. We write them to the cgroup ourselves,
// after the start and again after each update, which resets some.
func extraLimits(r *runtimeapi.LinuxContainerResources) cgroup.Limits {
	limits := cgroup.Limits{Unified: r.GetUnified(), Hugepages: map[string]uint64{}}
	for _, pages := range r.GetHugepageLimits() {
		limits.Hugepages[pages.GetPageSize()] = pages.GetLimit()
	}
	return limits
}

func (s *service) writeExtraLimits(ctx context.Context, c *translate.Object, r *runtimeapi.LinuxContainerResources) error {
	return s.cgroups.ApplyLimits(ctx, s.cgroupDriver(), s.cgroupOf(c), extraLimits(r))
}

func (s *service) cgroupOf(o *translate.Object) string {
	// Without a parent from the kubelet, the choice was dockerd's.
	if o.CgroupParent == "" && o.Running() {
		if path, found := s.cgroups.Locate(o.ID, o.Pid); found {
			return path
		}
	}
	return cgroup.ContainerPath(s.cgroupDriver(), o.CgroupParent, o.ID)
}
