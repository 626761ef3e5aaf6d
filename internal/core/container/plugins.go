package container

import (
	"context"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Plugins are told of each step in a container's life. They may change or refuse those that return an error.
//
// They may also update other containers, through Limits.Apply. So a method that takes a function runs
// that in its turn among such updates, and only Starting and Started may be called under a container's lock.
type Plugins interface {
	// Connected reports whether any plugin is listening at the moment.
	Connected() bool
	// Creating shows c with the edits that it is to have, if any, and with the given launch, or its own if that is nil.
	Creating(ctx context.Context, c *translate.Object, edits *oci.Edits, launch *translate.ProcessDetails, adjust func(translate.Adjustment) error) error
	Created(ctx context.Context, c *translate.Object)
	// Prepare comes before a start or a removal, when Docker will no longer answer for the container.
	Prepare(ctx context.Context, c *translate.Object)
	// Starting takes the container's pid, or 0 if it has none yet.
	Starting(ctx context.Context, c *translate.Object, pid int) error
	Started(ctx context.Context, c *translate.Object)
	Updating(ctx context.Context, c *translate.Object, asked *runtimeapi.LinuxContainerResources, update func(translate.Limits) error) error
	// Stopped and Removed may be called again, and tell the plugins only once.
	Stopped(ctx context.Context, c *translate.Object)
	Removed(ctx context.Context, c *translate.Object)
}

// noPlugins stands in where NRI is off.
type noPlugins struct{}

func (noPlugins) Connected() bool                                        { return false }
func (noPlugins) Created(context.Context, *translate.Object)             {}
func (noPlugins) Prepare(context.Context, *translate.Object)             {}
func (noPlugins) Starting(context.Context, *translate.Object, int) error { return nil }
func (noPlugins) Started(context.Context, *translate.Object)             {}
func (noPlugins) Stopped(context.Context, *translate.Object)             {}
func (noPlugins) Removed(context.Context, *translate.Object)             {}

func (noPlugins) Creating(_ context.Context, _ *translate.Object, _ *oci.Edits, _ *translate.ProcessDetails, adjust func(translate.Adjustment) error) error {
	return adjust(translate.Adjustment{})
}

func (noPlugins) Updating(_ context.Context, _ *translate.Object, asked *runtimeapi.LinuxContainerResources, update func(translate.Limits) error) error {
	return update(translate.Limits{Resources: asked})
}
