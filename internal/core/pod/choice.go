package pod

import (
	"context"
	"errors"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "github.com/dockshim/dockshim/proto"
)

// Either are the Holders of a node, where pods of both kinds live side by side. A new pod gets
// a process if the wrapper works with its runtime, and a pause container otherwise.
type Either struct {
	Pauses
	Processes *Processes
	// Prove says whether the wrapper works with one of Docker's runtimes.
	Prove func(ctx context.Context, runtime string) (*pb.HookProof, error)
}

// Create implements Holders.
func (h Either) Create(ctx context.Context, r *runtimeapi.RunPodSandboxRequest, createdAt int64, makeRoom func(id string) error) (string, error) {
	in, err := h.lookUp(ctx, r, createdAt)
	if err != nil {
		return "", err
	}
	proof, err := h.Prove(ctx, in.Runtime)
	if err != nil {
		return "", err
	} else if proof.GetDockerRuntime() == "" {
		return h.Pauses.Create(ctx, r, createdAt, makeRoom)
	}
	return h.Processes.create(in, proof)
}

// Start implements Holders.
func (h Either) Start(ctx context.Context, p *Pod, attach func(pid int) error) error {
	if p.HasProcess() {
		return h.Processes.start(ctx, p.ID, attach)
	}
	return h.Pauses.Start(ctx, p, attach)
}

// Stop implements Holders.
func (h Either) Stop(ctx context.Context, p *Pod) error {
	return byKind(ctx, p, h.Processes.stop, h.Pauses.Stop)
}

// Remove implements Holders.
func (h Either) Remove(ctx context.Context, p *Pod) error {
	return byKind(ctx, p, h.Processes.remove, h.Pauses.Remove)
}

// byKind tries both kinds on a pod of which nothing is known.
func byKind(ctx context.Context, p *Pod, process, pause func(context.Context, *Pod) error) error {
	switch {
	case p.HasProcess():
		return process(ctx, p)
	case p.Placement != nil || p.Holder != nil:
		return pause(ctx, p)
	}
	return errors.Join(process(ctx, p), pause(ctx, p))
}
