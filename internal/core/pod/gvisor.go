package pod

import (
	"context"
	"errors"
	"fmt"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/agent/gvisor"
	"github.com/dockshim/dockshim/internal/agent/holder"
	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// A gVisor pod has a holder process like any other, and beside it, in the same cgroup, the sandbox that its containers run in.
// The holder is killed when the sandbox ends, and the teardown of its cgroup ends the sandbox.

// GVisor returns nil for a pod that runs on the node's own kernel.
func (p *Pod) GVisor() *gvisor.Sandbox {
	if len(p.Placement.GetRunsc()) == 0 {
		return nil
	}
	return &gvisor.Sandbox{Runsc: p.Placement.GetRunsc(), PodID: p.ID}
}

// GVisorEdits are for the next container of a ready pod. They are nil if GVisor is.
func (p *Pod) GVisorEdits() *oci.GVisor {
	sandbox := p.GVisor()
	if sandbox == nil {
		return nil
	}
	return &oci.GVisor{ID: sandbox.ID(), Root: sandbox.Root(), PID: p.Holder.GVisorPID, Cgroup: p.Holder.Cgroup}
}

// createForGVisor refuses the pod rather than give it a pause container, under which each container would get a sandbox to itself.
func (h holders) createForGVisor(in translate.SandboxInput, trial *pb.TrialResult) (id string, err error) {
	if trial.GetDockerRuntime() == "" {
		return "", fmt.Errorf("runtime_handler: %q is gVisor, which needs a pod with a monitor, but %s: %w", in.Runtime, trial.GetProblem(), errdefs.ErrFailedPrecondition)
	}
	if in.Runsc, err = gvisor.Resolve(h.node().Runtimes[in.Runtime].Command); err != nil {
		return "", fmt.Errorf("runtime_handler: %q is gVisor: %w: %w", in.Runtime, err, errdefs.ErrFailedPrecondition)
	}
	return h.processes.create(in, h.launcherFor(trial), trial)
}

// startGVisor comes once the holder has its network and its cgroup. It does nothing for any other pod.
func (h *Processes) startGVisor(ctx context.Context, id string, record *pb.HolderRecord, spec holder.Spec) error {
	runsc := record.GetPlacement().GetRunsc()
	if len(runsc) == 0 {
		return nil
	}
	pid, err := gvisor.Sandbox{Runsc: runsc, PodID: id}.Start(ctx, gvisor.Spec{
		HolderPID: int(record.GetPid()), Cgroup: cgroupOf(id, record).Path(), Hostname: record.GetPlacement().GetHostname(), Sysctls: spec.GVisorSysctls,
		UID: spec.UID, GID: spec.GID, OOMScore: int(h.oomScore()),
	})
	if err != nil {
		return err
	} else if !h.options.Kernel.Alive(pid, id) {
		return errors.New("the gVisor sandbox has ended, or is not in the pod's cgroup")
	}
	record.GvisorPid = int64(pid)
	return h.save(id, record)
}

// followGVisor makes the pod NOTREADY when its sandbox ends.
func (h *Processes) followGVisor(id string, p *process) {
	if p.record.GetGvisorPid() == 0 {
		return
	}
	p.gvisor = h.open(int(p.record.GetGvisorPid()), id)
	if p.gvisor == nil {
		p.handle.Kill()
		return
	}
	go func() {
		if ended := p.gvisor.Wait(); ended {
			p.handle.Kill()
		}
	}()
}
