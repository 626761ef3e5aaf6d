package docker

import (
	"context"

	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
)

// ListImages is slow on the containerd image store: about 10 ms of CPU for each image.
func (c *Client) ListImages(ctx context.Context) ([]image.Summary, error) {
	return call(ctx, c, "list_images", func(ctx context.Context, api *client.Client) ([]image.Summary, error) {
		return api.ImageList(ctx, image.ListOptions{})
	})
}

// InspectImage takes a name, an id or the prefix of one.
func (c *Client) InspectImage(ctx context.Context, ref string) (image.InspectResponse, error) {
	return call(ctx, c, "inspect_image", func(ctx context.Context, api *client.Client) (image.InspectResponse, error) {
		return api.ImageInspect(ctx, ref)
	})
}

// RemoveImage removes an image with all its tags. One that is gone is no error, and one that a
// running container uses is a Conflict.
func (c *Client) RemoveImage(ctx context.Context, id string) error {
	return c.do(ctx, "remove_image", func(ctx context.Context, api *client.Client) error {
		_, err := api.ImageRemove(ctx, id, image.RemoveOptions{Force: true, PruneChildren: true})
		return ignoreNotFound(err)
	})
}
