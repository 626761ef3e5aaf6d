package container

import (
	"cmp"
	"context"
	"errors"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/node"
)

// trialGrace spares the edits of the wrapper's trial, whose container the mirror doesn't list.
const trialGrace = 10 * time.Minute

// startInDocker has a container that starts through the wrapper share a shim with the others of its pod.
func (s *Store) startInDocker(ctx context.Context, p *pod.Pod, c *translate.Object) (*translate.Object, error) {
	if !c.Container.GetHooked() || c.Running() {
		return s.Docker.Start(ctx, c.ID)
	}
	edits, err := oci.NodeStore.Folder(c.ID).Load()
	if err != nil {
		return nil, err
	}
	group, release := s.findShim(p, c)
	defer release()
	if group != edits.ShimGroup {
		edits.ShimGroup = group
		if err := oci.NodeStore.Folder(c.ID).Save(edits); err != nil {
			return nil, err
		}
	}
	started, err := s.Docker.Start(ctx, c.ID)
	if err != nil && !wrapper.WasCalled(oci.NodeStore.Folder(c.ID)) {
		s.DoubtHook()
	}
	return started, err
}

// findShim returns the group of a running container of the pod, if there is one, and keeps its shim alive until release.
func (s *Store) findShim(p *pod.Pod, c *translate.Object) (group string, release func()) {
	if c.Runtime != wrapper.ShimRuntime || !translate.SharesShim(p.Sandbox, s.Node().FeaturesFor("")) {
		return "", func() {}
	}
	for _, sibling := range s.In(p.ID) {
		if !sibling.Running() || sibling.Pid == 0 || sibling.Runtime != wrapper.ShimRuntime {
			continue
		}
		release, err := wrapper.KeepShim(oci.NodeStore.Folder(sibling.ID))
		if err != nil {
			continue
		}
		if edits, err := oci.NodeStore.Folder(sibling.ID).Load(); err == nil && !hasEnded(sibling.Pid) {
			return cmp.Or(edits.ShimGroup, sibling.ID), release
		}
		release()
	}
	return "", func() {}
}

// hookLimits adds the extra limits to a small memory limit, so that all are in force before the first instruction.
func hookLimits(n *node.Node, small oci.Limits, r *runtimeapi.LinuxContainerResources) (oci.Limits, error) {
	extra, err := n.Cgroups.ForRuntime(extraLimits(r))
	return translate.HookLimits(small, extra.Unified, extra.Hugepages), err
}

// withHookLimits runs an update with the new limits in a container's edits, and puts the old ones back if it fails.
func withHookLimits(n *node.Node, c *translate.Object, after translate.Update, other *specs.LinuxResources, update func() error) error {
	if !c.Container.GetHooked() || c.Exited() {
		return update()
	}
	old, err := oci.NodeStore.Folder(c.ID).Load()
	if err != nil {
		return err
	}
	edits := *old
	if other != nil {
		if edits.Adjustment, err = old.Adjustment.With(&specs.Spec{Linux: &specs.Linux{Resources: other}}); err != nil {
			return err
		}
	}
	if edits.Limits, err = hookLimits(n, after.Hook, after.Merged); err != nil {
		return err
	} else if err := oci.NodeStore.Folder(c.ID).Save(&edits); err != nil {
		return err
	} else if err := update(); err != nil {
		return errors.Join(err, oci.NodeStore.Folder(c.ID).Save(old))
	}
	return nil
}

func removeEdits(c *translate.Object) error {
	if !c.Container.GetHooked() && c.Damage == nil {
		return nil
	}
	return oci.NodeStore.Folder(c.ID).Remove()
}

// PruneEdits removes the edits of containers that went while dockshim was away. Call it only while Docker is in touch.
func (s *Store) PruneEdits(trialMayRun bool) error {
	grace := time.Duration(0)
	if trialMayRun {
		grace = trialGrace
	}
	return oci.NodeStore.Prune(grace, s.Docker.Mirror.Lacks)
}
