package docker

import (
	"context"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/client"
)

// removalPoll is how often RemoveContainer asks again while another removal is under way.
const removalPoll = 100 * time.Millisecond

// ListContainers lists the containers that carry a label, in any state. Its states may lag
// behind those of InspectContainer.
func (c *Client) ListContainers(ctx context.Context, label string) ([]container.Summary, error) {
	return call(ctx, c, "list_containers", func(ctx context.Context, api *client.Client) ([]container.Summary, error) {
		return api.ContainerList(ctx, container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("label", label))})
	})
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

// CreateContainer returns the new id. A name that is taken is a Conflict.
func (c *Client) CreateContainer(ctx context.Context, name string, config *container.Config, host *container.HostConfig) (string, error) {
	return call(ctx, c, "create_container", func(ctx context.Context, api *client.Client) (string, error) {
		created, err := api.ContainerCreate(ctx, config, host, nil, nil, name)
		return created.ID, err
	})
}

// StartContainer succeeds too when the container already runs.
func (c *Client) StartContainer(ctx context.Context, id string) error {
	return c.do(ctx, "start_container", func(ctx context.Context, api *client.Client) error {
		return api.ContainerStart(ctx, id, container.StartOptions{})
	})
}

// StopContainer sends the stop signal, and kills the container after grace; with no grace, it
// only kills. A container that is stopped or gone is no error.
func (c *Client) StopContainer(ctx context.Context, id string, grace time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout+grace)
	defer cancel()
	_, err := open(ctx, c, "stop_container", func(ctx context.Context, api *client.Client) (none struct{}, err error) {
		if grace > 0 {
			err = api.ContainerStop(ctx, id, container.StopOptions{Timeout: new(int(grace / time.Second))})
		} else if err = api.ContainerKill(ctx, id, "KILL"); errdefs.IsConflict(err) {
			err = nil // It wasn't running.
		}
		return none, ignoreNotFound(err)
	})
	return err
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
				return ignoreNotFound(err)
			}
			select {
			case <-time.After(removalPoll):
			case <-ctx.Done():
				return err
			}
		}
	})
}

// RemoveStoppedContainer is RemoveContainer, but a container that runs is a Conflict.
func (c *Client) RemoveStoppedContainer(ctx context.Context, id string) error {
	return c.do(ctx, "remove_container", func(ctx context.Context, api *client.Client) error {
		return ignoreNotFound(api.ContainerRemove(ctx, id, container.RemoveOptions{RemoveVolumes: true}))
	})
}

func ignoreNotFound(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
