package docker

import (
	"context"

	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
)

// Images are the calls about images, and about the files in them.
type Images struct{ client *Client }

// Images uses the client's connection.
func (c *Client) Images() Images { return Images{c} }

// List is slow on the containerd image store: about 10 ms of CPU for each image.
func (i Images) List(ctx context.Context) ([]image.Summary, error) {
	return call(ctx, i.client, "list_images", func(ctx context.Context, api *client.Client) ([]image.Summary, error) {
		return api.ImageList(ctx, image.ListOptions{})
	})
}

// Inspect takes a name, an id or the prefix of one.
func (i Images) Inspect(ctx context.Context, ref string) (image.InspectResponse, error) {
	return call(ctx, i.client, "inspect_image", func(ctx context.Context, api *client.Client) (image.InspectResponse, error) {
		return api.ImageInspect(ctx, ref)
	})
}

// Remove removes an image with all its tags. One that is gone is no error, and one that a
// running container uses is a Conflict.
func (i Images) Remove(ctx context.Context, id string) error {
	return i.client.do(ctx, "remove_image", func(ctx context.Context, api *client.Client) error {
		_, err := api.ImageRemove(ctx, id, image.RemoveOptions{Force: true, PruneChildren: true})
		return ignoreNotFound(err)
	})
}
