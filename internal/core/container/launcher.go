package container

import (
	"context"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// A Launcher is one way to run containers. RunPodSandbox chooses one for a pod, and each container keeps
// the one that made it. The methods are in the order of a container's life.
type Launcher interface {
	// Plan translates a request, and refuses what this launcher can't do. It has no effect.
	Plan(p *pod.Pod, in translate.ContainerInput) (translate.Spec, error)
	// AddCDIDevices adds the devices that NRI plugins have named to their adjustment.
	AddCDIDevices(a *translate.Adjustment, names []string) error
	// Adjust is Plan for the plugins' changes, but for those to limits.
	Adjust(planned translate.Spec, a translate.Adjustment) (translate.Spec, error)
	// Prepare stores what a start will need, once Docker has created the container.
	Prepare(c *Container, p *pod.Pod, spec translate.Spec) error

	// Start returns once the Store shows the result.
	Start(ctx context.Context, c *Container, start Start) error
	Inspect(ctx context.Context, c *Container, p *pod.Pod) (*translate.ProcessDetails, error)
	ExecSync(ctx context.Context, c *Container, command Command) (*runtimeapi.ExecSyncResponse, error)
	// Exec and Attach are given a context that ends when the client has gone.
	Exec(ctx context.Context, c *Container, args []string, client Client) (exitCode int, _ error)
	Attach(ctx context.Context, c *Container, client Client) error
	// Update is given all of a container's limits, changed or not.
	Update(ctx context.Context, c *Container, limits translate.Limits) error
	ReopenLog(ctx context.Context, c *Container) error
	// Signal takes a name as Docker spells it. It succeeds too for a container that has ended.
	Signal(ctx context.Context, c *Container, name string) error

	// Follow runs before a change shows, whoever caused it. It finishes the log at an exit, and frees what Prepare
	// stored at a removal. Before is nil for a container that is new to us, and after for one that is gone.
	Follow(before, after *Container) error
}

// Start is what a launcher is told of a start, beside the container.
type Start struct {
	Pod     *pod.Pod
	Barrier StartBarrier // Nil if nobody waits.
}

// StartBarrier must let a container pass before its program runs. It takes the container's pid, or 0 if
// the launcher can't make a process and hold it back.
type StartBarrier func(pid int) error
