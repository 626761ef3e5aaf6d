package docker

import (
	"context"
	"fmt"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/client"
)

// changes are the actions that can alter an inspect. Execs, the most common events, are left out.
var changes = []events.Action{
	events.ActionCreate, events.ActionStart, events.ActionDie, events.ActionOOM, events.ActionDestroy,
	events.ActionPull, events.ActionLoad, events.ActionImport, events.ActionPush,
	events.ActionTag, events.ActionUnTag, events.ActionDelete, events.ActionPrune,
	events.ActionReload,
}

// Watch subscribes to changes of containers, images and the daemon's config, and calls handle for each until ctx or
// the stream ends; the channel then gets the cause. Handle must not block: the daemon drops
// events for a slow reader, and slows down for everyone.
func (c *Client) Watch(ctx context.Context, handle func(events.Message)) (<-chan error, error) {
	filter := filters.NewArgs(
		filters.Arg("type", string(events.ContainerEventType)),
		filters.Arg("type", string(events.ImageEventType)),
		filters.Arg("type", string(events.DaemonEventType)),
	)
	for _, action := range changes {
		filter.Add("event", string(action))
	}
	return open(ctx, c, "events", func(ctx context.Context, api *client.Client) (<-chan error, error) {
		messages, failure := api.Events(ctx, events.ListOptions{Filters: filter})
		ended := make(chan error, 1)
		go func() {
			for {
				select {
				case message := <-messages:
					handle(message)
				case err := <-failure:
					ended <- fmt.Errorf("docker events: %w: %w", err, errdefs.ErrUnavailable)
					return
				}
			}
		}()
		return ended, nil
	})
}
