package docker

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/client"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/dockshim/dockshim/internal/calls"
)

// removalPoll is how often RemoveContainer asks again while another removal is under way.
const removalPoll = 100 * time.Millisecond

// ListContainers lists the containers that carry the labels, in any state and whoever made them.
// Its states may lag behind those of InspectContainer.
func (c *Client) ListContainers(ctx context.Context, labels ...string) ([]container.Summary, error) {
	filter := filters.NewArgs()
	for _, label := range labels {
		filter.Add("label", label)
	}
	return call(ctx, c, "list_containers", func(ctx context.Context, api *client.Client) ([]container.Summary, error) {
		return api.ContainerList(ctx, container.ListOptions{All: true, Filters: filter})
	})
}

// NameOf returns a listed container's name. It skips those that --link adds, as in /other/alias.
func NameOf(summary container.Summary) string {
	for _, name := range summary.Names {
		if strings.LastIndex(name, "/") <= 0 {
			return strings.TrimPrefix(name, "/")
		}
	}
	return summary.ID
}

// InspectContainer takes an id or a name.
func (c *Client) InspectContainer(ctx context.Context, ref string) (container.InspectResponse, error) {
	return call(ctx, c, "inspect_container", func(ctx context.Context, api *client.Client) (container.InspectResponse, error) {
		return api.ContainerInspect(ctx, ref)
	})
}

// LayerSize has the daemon walk a container's writable layer, which is slow.
func (c *Client) LayerSize(ctx context.Context, id string) (int64, error) {
	return call(ctx, c, "layer_size", func(ctx context.Context, api *client.Client) (int64, error) {
		details, _, err := api.ContainerInspectWithRaw(ctx, id, true)
		if err != nil || details.ContainerJSONBase == nil || details.SizeRw == nil {
			return 0, err
		}
		return max(*details.SizeRw, 0), nil
	})
}

// CreateContainer returns the new id. A name that is taken is a Conflict. The platform may be nil.
func (c *Client) CreateContainer(ctx context.Context, name string, config *container.Config, host *container.HostConfig, platform *ocispec.Platform) (string, error) {
	return call(ctx, c, "create_container", func(ctx context.Context, api *client.Client) (string, error) {
		created, err := api.ContainerCreate(ctx, config, host, nil, platform, name)
		if platform != nil && (errdefs.IsNotFound(err) || errdefs.IsInvalidArgument(err)) { // An image may misstate its platform, and still run.
			created, err = api.ContainerCreate(ctx, config, host, nil, nil, name)
		}
		return created.ID, err
	})
}

// StartContainer succeeds too when the container already runs.
func (c *Client) StartContainer(ctx context.Context, id string) error {
	return c.do(ctx, "start_container", func(ctx context.Context, api *client.Client) error {
		return api.ContainerStart(ctx, id, container.StartOptions{})
	})
}

// SignalContainer succeeds too for a container that is stopped or gone. With SIGKILL, it waits for the exit.
func (c *Client) SignalContainer(ctx context.Context, id, signal string) error {
	return c.do(ctx, "stop_container", func(ctx context.Context, api *client.Client) error {
		err := api.ContainerKill(ctx, id, signal)
		if errdefs.IsConflict(err) {
			return nil // It wasn't running.
		}
		return calls.IgnoreNotFound(err)
	})
}

// ContainerHistory returns a container's events, oldest first, even if it is gone. Docker remembers
// only the last 256 events of the whole node, and none from before its own start.
func (c *Client) ContainerHistory(ctx context.Context, id string) ([]events.Message, error) {
	return call(ctx, c, "container_history", func(ctx context.Context, api *client.Client) (history []events.Message, _ error) {
		messages, ended := api.Events(ctx, events.ListOptions{
			Since: "1", Until: time.Now().Format(time.RFC3339Nano), Filters: filters.NewArgs(filters.Arg("container", id)),
		})
		for {
			select {
			case message := <-messages:
				history = append(history, message)
			case err := <-ended:
				if errors.Is(err, io.EOF) {
					return history, nil
				}
				return nil, err
			}
		}
	})
}

// UpdateContainer changes limits. Docker leaves those that are zero as they are.
func (c *Client) UpdateContainer(ctx context.Context, id string, resources container.Resources) error {
	return c.do(ctx, "update_container", func(ctx context.Context, api *client.Client) error {
		_, err := api.ContainerUpdate(ctx, id, container.UpdateConfig{Resources: resources})
		return err
	})
}

// RemoveContainer kills and removes a container, with the anonymous volumes that its image made.
// One that is gone is no error.
func (c *Client) RemoveContainer(ctx context.Context, ref string) error {
	return c.do(ctx, "remove_container", func(ctx context.Context, api *client.Client) error {
		for {
			err := api.ContainerRemove(ctx, ref, container.RemoveOptions{Force: true, RemoveVolumes: true})
			if !errdefs.IsConflict(err) {
				return calls.IgnoreNotFound(err)
			}
			if !calls.Sleep(ctx, removalPoll) {
				return err
			}
		}
	})
}

// RemoveStoppedContainer is RemoveContainer, but a container that runs is a Conflict.
func (c *Client) RemoveStoppedContainer(ctx context.Context, id string) error {
	return c.do(ctx, "remove_container", func(ctx context.Context, api *client.Client) error {
		return calls.IgnoreNotFound(api.ContainerRemove(ctx, id, container.RemoveOptions{RemoveVolumes: true}))
	})
}
