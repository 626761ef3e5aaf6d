package container

import (
	"context"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Plugins are told of each step in a container's life. They may change or refuse those that return an error.
//
// They may also update any container, through Store.SetLimits. So only the methods about a start may be called
// under a container's lock, and a method that returns release holds back later updates of c until that is called.
type Plugins interface {
	// Connected reports whether any plugin is listening at the moment.
	Connected() bool
	Creating(ctx context.Context, c *Container, draft Draft) (a translate.Adjustment, release func(), err error)
	Created(ctx context.Context, c *Container)
	// Starting returns nil if no plugin listens.
	Starting(ctx context.Context, c *Container) (StartBarrier, error)
	Started(ctx context.Context, c *Container)
	Updating(ctx context.Context, c *Container, asked *runtimeapi.LinuxContainerResources) (limits translate.Limits, release func(), err error)
	Updated(ctx context.Context, c *Container)
	// Stopped and Removed may be called again, and tell the plugins only once.
	Stopped(ctx context.Context, c *Container)
	// Removing comes while Docker still answers for the container.
	Removing(ctx context.Context, c *Container)
	Removed(ctx context.Context, c *Container)
}

// Draft is what plugins need of a container that is being created.
type Draft interface {
	// Inspect shows it as it was asked for.
	Inspect(ctx context.Context) (*translate.ProcessDetails, error)
	AddCDIDevices(a *translate.Adjustment, names []string) error
}

// noPlugins stands in where NRI is off.
type noPlugins struct{}

func (noPlugins) Connected() bool                                            { return false }
func (noPlugins) Created(context.Context, *Container)                        {}
func (noPlugins) Starting(context.Context, *Container) (StartBarrier, error) { return nil, nil }
func (noPlugins) Started(context.Context, *Container)                        {}
func (noPlugins) Updated(context.Context, *Container)                        {}
func (noPlugins) Stopped(context.Context, *Container)                        {}
func (noPlugins) Removing(context.Context, *Container)                       {}
func (noPlugins) Removed(context.Context, *Container)                        {}

func (noPlugins) Creating(context.Context, *Container, Draft) (translate.Adjustment, func(), error) {
	return translate.Adjustment{}, func() {}, nil
}

func (noPlugins) Updating(_ context.Context, _ *Container, asked *runtimeapi.LinuxContainerResources) (translate.Limits, func(), error) {
	return translate.Limits{Resources: asked}, func() {}, nil
}
