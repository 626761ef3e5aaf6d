package wrapped

import (
	"cmp"
	"context"

	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Start has Docker start the container, by way of the wrapper.
func (l *Launcher) Start(ctx context.Context, c *container.Container, start container.Start) error {
	folder := l.edits.live.Folder(c.ID)
	// 1. Have it share a shim with the others of its pod.
	edits, err := l.edits.load(c.ID)
	if err != nil {
		return err
	}
	group, release := l.findShim(c, start)
	defer release()
	if group != edits.ShimGroup {
		edits.ShimGroup = group
		if err := l.edits.save(c.ID, edits); err != nil {
			return err
		}
	}
	// 2. Be ready for the wrapper to ask, once the container has a process, whether its program may run.
	stopAnswering, err := answerAtBarrier(folder, start.Barrier)
	if err != nil {
		return err
	}
	// 3. Start it.
	err = l.plain.Start(ctx, c, container.Start{})
	if err != nil && !wrapper.WasCalled(folder) {
		l.unreached()
	}
	return stopAnswering(err)
}

// findShim returns the group of a running container of the pod, if there is one, and keeps its shim alive until release.
func (l *Launcher) findShim(c *container.Container, start container.Start) (group string, release func()) {
	if c.Runtime != wrapper.ShimRuntime || !translate.SharesShim(start.Pod.Sandbox, l.node().FeaturesFor("")) {
		return "", func() {}
	}
	for _, sibling := range start.Siblings {
		if !sibling.Running() || sibling.Pid == 0 || sibling.Runtime != wrapper.ShimRuntime {
			continue
		}
		release, err := wrapper.KeepShim(l.edits.live.Folder(sibling.ID))
		if err != nil {
			continue
		}
		if edits, err := l.edits.load(sibling.ID); err == nil && !sibling.ProcessEnded() {
			return cmp.Or(edits.ShimGroup, sibling.ID), release
		}
		release()
	}
	return "", func() {}
}
