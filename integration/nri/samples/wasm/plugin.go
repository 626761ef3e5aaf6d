// Wasm is an NRI plugin that is built as WebAssembly. It gives each container the variable FROM_WASM.
package main

import (
	"context"

	"github.com/containerd/nri/pkg/api"
)

// plugin leaves out the events that it doesn't subscribe to.
type plugin struct{ api.Plugin }

func (plugin) Configure(context.Context, *api.ConfigureRequest) (*api.ConfigureResponse, error) {
	var events api.EventMask
	return &api.ConfigureResponse{Events: int32(*events.Set(api.Event_CREATE_CONTAINER))}, nil
}

func (plugin) Synchronize(context.Context, *api.SynchronizeRequest) (*api.SynchronizeResponse, error) {
	return &api.SynchronizeResponse{}, nil
}

func (plugin) CreateContainer(context.Context, *api.CreateContainerRequest) (*api.CreateContainerResponse, error) {
	adjustment := &api.ContainerAdjustment{}
	adjustment.AddEnv("FROM_WASM", "yes")
	return &api.CreateContainerResponse{Adjust: adjustment}, nil
}

var _ api.Plugin = plugin{}

// The runtime calls the plugin's methods, and never this.
func main() {}
