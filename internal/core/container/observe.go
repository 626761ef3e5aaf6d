package container

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// repairTimeout bounds the work that no caller's deadline does.
const repairTimeout = 2 * time.Minute

// Observe takes note of a container as Docker shows it, whoever changed it. It is nil once it is gone.
func (s *Store) Observe(id string, o *translate.Object) {
	// 1. Let its launcher catch up. The kubelet stops reading a log when it sees the exit.
	before, after := s.All().Get(id), s.compose(o)
	err := cmp.Or(after, before).launcher.Follow(before, after)
	if after == nil {
		err = errors.Join(err, s.updates.Remove(id))
	}
	if err != nil {
		klog.ErrorS(err, "Cannot keep up with a container", "id", id)
	}
	// 2. Show it.
	unlock := s.changing.Hold(id)
	s.publish(id, o)
	unlock()
	// 3. Do what no call of ours may be there to do.
	switch {
	case before == nil:
	case after == nil || after.Exited() && !before.Exited():
		go s.announceEnd(cmp.Or(after, before), after == nil)
	case after.Running() && after.StartedAt != before.StartedAt:
		go s.afterStart(after, !s.locks.Wanted(id))
	}
}

// Connected sees to the containers that may have started while Docker was out of touch.
func (s *Store) Connected() {
	for _, c := range s.All().Where((*Container).Running) {
		go s.afterStart(c, true)
	}
}

// afterStart is for a start by hand, or one that Docker finished after its caller gave up.
func (s *Store) afterStart(c *Container, unattended bool) {
	ctx, cancel := context.WithTimeout(context.Background(), repairTimeout)
	defer cancel()
	var err error
	if s.superseded(c) {
		err = s.stop(ctx, c, 0)
	} else if unattended {
		err = s.restoreLimits(ctx, c.ID)
	}
	if err != nil {
		klog.ErrorS(err, "Cannot see to a container that started behind our back", "id", c.ID)
	}
}

// announceEnd tells the plugins of an exit or a removal.
func (s *Store) announceEnd(c *Container, gone bool) {
	s.locks.Hold(c.ID)() // They must hear of its start first.
	if gone {
		s.plugins.Removed(context.Background(), c)
	} else {
		s.plugins.Stopped(context.Background(), c)
	}
}

// amend changes a container's record of updates. The edit gets a copy, or a new record.
func (s *Store) amend(id string, edit func(*pb.ResourcesRecord)) {
	defer s.changing.Hold(id)()
	if c := s.All().Get(id); c != nil {
		record := proto.CloneOf(cmp.Or(s.updates.Get(id), &pb.ResourcesRecord{Resources: c.Resources}))
		edit(record)
		s.updates.Keep(id, record)
		s.publish(id, c.object)
	}
}

func (s *Store) publish(id string, o *translate.Object) {
	before, after := s.All().Get(id), s.compose(o)
	s.publishing.Lock()
	s.all.Store(new(s.All().With(id, after)))
	s.publishing.Unlock()
	s.changed(before, after)
}

// compose is the one place where what Docker shows meets what we have stored.
func (s *Store) compose(o *translate.Object) *Container {
	if o == nil {
		return nil
	}
	c := &Container{
		ID: o.ID, PodID: o.Container.GetSandboxId(), Record: o.Container, State: o.State, Resources: o.Container.GetResources(),
		Cgroup: s.node().CgroupOf(o), launcher: s.launcher(o.Container.GetLauncher()), object: o, attributes: o.ContainerAttributes(),
	}
	if update := s.updates.Get(o.ID); update != nil {
		c.Resources, c.Cgroup = update.GetResources(), cmp.Or(update.GetCgroup(), c.Cgroup)
	}
	return c
}
