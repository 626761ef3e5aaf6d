package image

import (
	"cmp"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Pods tells a Store about the node's pods, from memory.
type Pods interface {
	// Containers are all that the kubelet sees, even those that Docker has lost.
	Containers() []*translate.Object
	Ready(podID string) bool
	// Outage says why the answers may be stale or partial, if they may.
	Outage() error
}

// use is one image that a pod's container runs or mounts.
type use struct {
	id     string
	name   string // In full, as the pod asked for it. It is empty if only the id is known.
	volume bool
}

func usesOf(c *translate.Object) []use {
	id := c.Container.GetImageId()
	uses := []use{{id: id, name: translate.AskedName(c.Container.GetImage(), id)}}
	for _, m := range c.Container.GetMounts() {
		if volume := m.GetImage(); volume != nil {
			id := cmp.Or(volume.GetImageRef(), volume.GetImage())
			uses = append(uses, use{id: id, name: translate.AskedName(volume, id), volume: true})
		}
	}
	return uses
}

// liveContainers are those that run, and the last attempt of each container in a ready pod, which the kubelet may repeat.
func (s *Store) liveContainers() (live []*translate.Object) {
	last := map[[2]string]*translate.Object{}
	for _, c := range s.options.Pods.Containers() {
		key := [2]string{c.Container.GetSandboxId(), c.Container.GetMetadata().GetName()}
		if c.Running() {
			live = append(live, c)
		}
		if last[key] == nil || last[key].CreatedAt() < c.CreatedAt() {
			last[key] = c
		}
	}
	for _, c := range last {
		if !c.Running() && s.options.Pods.Ready(c.Container.GetSandboxId()) {
			live = append(live, c)
		}
	}
	return live
}
