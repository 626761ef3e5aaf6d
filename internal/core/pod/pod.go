// Package pod owns pod sandboxes. A sandbox is its record: that says what the pod is, where its containers
// go, and what must be undone. A holder keeps its namespaces alive.
//
//   - What must be undone is recorded before it is done, and one idempotent teardown undoes it. After a
//     crash at any step the sandbox is NOTREADY, and the kubelet removes it.
//   - A sandbox is listed while it has a record or a holder. Otherwise its address would never be freed.
//   - Each pod has one lock: exclusive to run, stop or remove it, shared to create or start a container in it.
//     Reads take none.
package pod

import (
	"cmp"
	"context"
	"fmt"

	"github.com/containerd/errdefs"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/network"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

// Watcher is whoever must know of a cgroup before it appears, as cAdvisor must.
type Watcher interface {
	// AwaitRecord returns once the cgroup of a sandbox or a container may be made. Call made when it has been, or won't be.
	AwaitRecord(ctx context.Context, id string) (made func())
}

// Holder is a pod's holder at one moment.
type Holder struct {
	translate.State
	Cgroup string
	Shm    string // The path of the pod's /dev/shm, unless Docker supplies it.
	// GVisorPID is the process of the pod's gVisor sandbox, if it has one.
	GVisorPID int
	// Sandbox and Placement are the holder's own copies, which stand in for a missing record.
	// Placement is nil while the holder is Unconfirmed.
	Sandbox   *pb.Sandbox
	Placement *pb.Placement
}

// Running is false of a holder that is gone, and so nil.
func (h *Holder) Running() bool { return h != nil && h.State.Running() }

// Pod is a sandbox at one moment. It is never changed.
type Pod struct {
	ID        string
	Sandbox   *pb.Sandbox
	Placement *pb.Placement     // Nil only for a pod of another release whose holder has not been seen.
	Record    *pb.SandboxRecord // Nil until it is saved or imported.
	Holder    *Holder           // Nil once it is gone.

	maps *translate.EncodedMaps
}

// Unimported means that the pod has run, but has no record: it is another runtime's, or its record is damaged.
func (p *Pod) Unimported() bool { return p.Record == nil && !p.Holder.NeverStarted() }

// HasProcess means that its holder is a process of ours, and no pause container.
func (p *Pod) HasProcess() bool { return p.Placement != nil && p.Placement.GetPauseId() == "" }

// Ready means that the holder runs, and has not restarted since the pod was set up: even on the host's network,
// old and new containers would be in different IPC namespaces. A running pause container that awaits its import is ready too, or the kubelet would replace the pod.
func (p *Pod) Ready() bool {
	if !p.Holder.Running() {
		return false
	} else if p.Record == nil {
		return !p.HasProcess()
	}
	setUp := p.Record.GetSetUp()
	return setUp != nil && (setUp.GetPauseStartedAt() == p.Holder.StartedAt || p.Holder.Unconfirmed)
}

// RequireReady fails unless containers can join the pod.
func (p *Pod) RequireReady() error {
	if !p.Ready() {
		return fmt.Errorf("sandbox %s is not ready: %w", p.ID, errdefs.ErrFailedPrecondition)
	} else if p.Holder.Unconfirmed || p.Unimported() {
		return fmt.Errorf("sandbox %s has not been examined yet: %w", p.ID, errdefs.ErrUnavailable)
	}
	return nil
}

// State is Ready in CRI's terms.
func (p *Pod) State() runtimeapi.PodSandboxState {
	if p.Ready() {
		return runtimeapi.PodSandboxState_SANDBOX_READY
	}
	return runtimeapi.PodSandboxState_SANDBOX_NOTREADY
}

// Status has the pod's addresses only while it is ready.
func (p *Pod) Status() *runtimeapi.PodSandboxStatus {
	var ips []string
	if p.Ready() {
		ips = p.Record.GetSetUp().GetIps()
	}
	return translate.SandboxStatus(p.ID, p.Sandbox, p.State(), ips)
}

// Row is the pod's row in a list, fit only to be sent.
func (p *Pod) Row() *runtimeapi.PodSandbox { return p.maps.SandboxRow(p.ID, p.Sandbox, p.State()) }

// Attributes head the pod's stats, and are fit only to be sent.
func (p *Pod) Attributes() *runtimeapi.PodSandboxAttributes {
	return p.maps.SandboxAttributes(p.ID, p.Sandbox)
}

// RuntimeSpec describes the pod's holder as an OCI spec would.
func (p *Pod) RuntimeSpec(n *node.Node) *specs.Spec {
	holder := cmp.Or(p.Holder, &Holder{})
	return p.RuntimeSpecOf(n, &translate.Object{ID: p.ID, State: holder.State}, nil, holder.Cgroup)
}

// RuntimeSpecOf does the same for one of its containers.
func (p *Pod) RuntimeSpecOf(n *node.Node, o *translate.Object, resources *runtimeapi.LinuxContainerResources, cgroup string) *specs.Spec {
	return translate.RuntimeSpec(o, resources, n.CgroupInSpec(o, cgroup), translate.PodNamespaces{
		Sandbox: p.Sandbox, HolderPID: cmp.Or(p.Holder, &Holder{}).Pid, NetNS: network.NamespacePath(p.ID), SharesUTS: p.HasProcess(),
	})
}
