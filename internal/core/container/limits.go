package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/runc/libcontainer/system"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// Limits keeps containers' resources as they were asked for, and writes those that Docker's API has no field for.
type Limits struct {
	store *Store
	// Records hold the resources of the containers that were updated.
	Records *records.Table[*pb.ResourcesRecord]
	// RestoreIsDue is signalled by ScheduleRestore.
	RestoreIsDue chan struct{}
	scheduled    sync.Map // The ids that Restore has yet to see to.
}

func openLimits(store *Store) (*Limits, error) {
	table, err := records.OpenTable[*pb.ResourcesRecord](filepath.Join(store.StateDir, "resources"))
	return &Limits{store: store, Records: table, RestoreIsDue: make(chan struct{}, 1)}, err
}

// Of returns what was asked for, never a value converted back from the kernel's.
func (l *Limits) Of(c *translate.Object) *runtimeapi.LinuxContainerResources {
	if updated := l.Records.Get(c.ID); updated != nil {
		return updated.GetResources()
	}
	return c.Container.GetResources()
}

// Update changes the limits that it names, and keeps the rest.
func (l *Limits) Update(ctx context.Context, prefix string, update *runtimeapi.LinuxContainerResources) error {
	c, err := l.store.Find(prefix)
	if err != nil {
		return err
	}
	return l.store.Plugins.Updating(ctx, c, update, func(limits translate.Limits) error { return l.Apply(ctx, c.ID, limits) })
}

// Apply is Update without the plugins. It takes a full id, which may be that of a container that is being created.
func (l *Limits) Apply(ctx context.Context, id string, limits translate.Limits) error {
	return l.store.locks.With(ctx, id, calls.Exclusive, func() error {
		c := l.store.Docker.Mirror.LastKnown().Object(id)
		if c == nil || c.Container == nil {
			return fmt.Errorf("container %q: %w", id, errdefs.ErrNotFound)
		}
		old, n := l.Of(c), l.store.Node()
		after, err := translate.UpdateResources(old, limits.Resources, n.FeaturesFor(c.Runtime), c.Container.GetHooked())
		if err == nil && !c.Container.GetHooked() {
			err = translate.AddOtherLimits(&after.Docker, limits.Other)
		}
		if err != nil {
			return err
		}
		merged := after.Merged
		if err := n.Cgroups.CheckLimits(extraLimits(merged)); err != nil {
			return err
		}
		err = withHookLimits(n, c, after, limits.Other, func() error {
			err := l.store.Docker.Engine.UpdateContainer(ctx, c.ID, after.Docker)
			if c.Exited() { // Docker may have lost it.
				return calls.IgnoreNotFound(err)
			}
			return err
		})
		// Until Docker learns that a container has exited, it fails each update.
		if err != nil && (!n.SharesPIDs || !hasEnded(c.Pid)) {
			return err
		}
		if err := n.Cgroups.UpdateLimits(ctx, n.Driver, l.store.CgroupOf(c), extraLimits(old), extraLimits(merged)); err != nil {
			return err
		}
		// The record comes last: until the status shows the new limits, the kubelet keeps asking for them.
		l.amend(c, func(record *pb.ResourcesRecord) { record.Resources = merged })
		return nil
	})
}

// amend gives edit a copy of a container's record, or a new one.
func (l *Limits) amend(c *translate.Object, edit func(*pb.ResourcesRecord)) {
	record := proto.CloneOf(cmp.Or(l.Records.Get(c.ID), &pb.ResourcesRecord{Resources: c.Container.GetResources()}))
	edit(record)
	l.Records.Keep(c.ID, record)
}

func hasEnded(pid int) bool {
	stat, err := system.Stat(pid)
	return pid > 0 && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || stat.State == system.Zombie || stat.State == system.Dead)
}

// extraLimits are those that Docker's API has no field for.
func extraLimits(r *runtimeapi.LinuxContainerResources) cgroup.Limits {
	limits := cgroup.Limits{Unified: r.GetUnified(), Hugepages: map[string]uint64{}}
	for _, pages := range r.GetHugepageLimits() {
		limits.Hugepages[pages.GetPageSize()] = pages.GetLimit()
	}
	return limits
}

// apply needs the container's lock.
func (l *Limits) apply(ctx context.Context, c *translate.Object) error {
	n := l.store.Node()
	return n.Cgroups.ApplyLimits(ctx, n.Driver, l.store.CgroupOf(c), extraLimits(l.Of(c)))
}

// ScheduleRestore is for when containers may have started with no call there to write their extra limits.
func (l *Limits) ScheduleRestore(ids ...string) {
	for _, id := range ids {
		l.scheduled.Store(id, true)
	}
	calls.Signal(l.RestoreIsDue)
}

// Restore writes the extra limits of the containers that were scheduled, and leaves all others alone.
func (l *Limits) Restore(ctx context.Context) (err error) {
	for key := range l.scheduled.Range {
		l.scheduled.Delete(key)
		id, _ := key.(string)
		if c := l.store.Docker.Mirror.LastKnown().Object(id); c != nil && c.Running() {
			err = errors.Join(err, l.store.locks.With(ctx, id, calls.Exclusive, func() error { return l.apply(ctx, c) }))
		}
	}
	return err
}

// Upkeep undoes a reload of systemd, which resets the limits that it was never told of, and tidies the records.
// Call it only while Docker is in touch.
func (l *Limits) Upkeep() (err error) {
	if n := l.store.Node(); n.SystemdOwnsV2() {
		for _, c := range l.running() {
			if !l.store.locks.Wanted(c.ID) {
				err = errors.Join(err, n.Cgroups.RestoreLimits(l.store.CgroupOf(c), l.Of(c).GetUnified()))
			}
		}
	}
	l.Records.Flush()
	return errors.Join(err, l.Records.RemoveIf(l.store.Docker.Mirror.Lacks))
}

func (l *Limits) running() []*translate.Object {
	return l.store.Docker.Mirror.LastKnown().Where(func(o *translate.Object) bool { return o.Container != nil && o.Running() })
}
