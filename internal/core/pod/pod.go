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
	"context"
	"fmt"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// Holders make and end the processes that hold pods' namespaces. Each method returns only once Store.Observe
// has been told of its effect. Stop and Remove succeed for a holder that is gone.
type Holders interface {
	// Create returns the new sandbox's id. If it meets a holder from an earlier try, it calls makeRoom, which may refuse.
	Create(ctx context.Context, r *runtimeapi.RunPodSandboxRequest, createdAt int64, makeRoom func(id string) error) (string, error)
	// Start calls attach as soon as the namespaces exist, and may finish its own work meanwhile.
	Start(ctx context.Context, p *Pod, attach func(pid int) error) error
	Stop(ctx context.Context, p *Pod) error
	Remove(ctx context.Context, p *Pod) error
	// Confirm looks at a holder now.
	Confirm(ctx context.Context, id string) error
	// Placement says where a ready pod's next container goes. Its runtime may differ from the one on record.
	Placement(ctx context.Context, p *Pod) (*pb.Placement, error)
}

// Gate runs the step that makes the cgroup of a sandbox, once whoever watches cgroups is ready for it.
type Gate func(ctx context.Context, id string, makeCgroup func() error) error

// Holder is a pod's holder at one moment.
type Holder struct {
	translate.State
	Cgroup string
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

// HasProcess means that its holder is a process of ours, and its containers start through the wrapper.
func (p *Pod) HasProcess() bool { return p.Placement.GetHook() != nil }

// Ready means that the holder runs, and has not restarted since the pod was set up. A running pause
// container that awaits its import is ready too, or the kubelet would replace the pod.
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
