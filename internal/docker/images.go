package docker

import (
	"context"
	"slices"

	"github.com/docker/docker/api/types/container"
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

// History describes the steps that made an image, the oldest first.
func (i Images) History(ctx context.Context, id string) ([]string, error) {
	return call(ctx, i.client, "image_history", func(ctx context.Context, api *client.Client) (steps []string, err error) {
		items, err := api.ImageHistory(ctx, id)
		for _, item := range slices.Backward(items) {
			steps = append(steps, item.CreatedBy+"\n"+item.Comment)
		}
		return steps, err
	})
}

// Parents returns the ids of the images that Docker won't remove, because the classic builder made others from them.
func (i Images) Parents(ctx context.Context) ([]string, error) {
	return call(ctx, i.client, "list_images", func(ctx context.Context, api *client.Client) (ids []string, err error) {
		if i.client.Daemon().ContainerdStore { // It refuses none.
			return nil, nil
		}
		summaries, err := api.ImageList(ctx, image.ListOptions{All: true})
		for _, summary := range summaries {
			ids = append(ids, summary.ParentID)
		}
		return ids, err
	})
}

// Containers lists all of Docker's containers, whoever made them.
func (i Images) Containers(ctx context.Context) ([]container.Summary, error) {
	return call(ctx, i.client, "list_containers", func(ctx context.Context, api *client.Client) ([]container.Summary, error) {
		return api.ContainerList(ctx, container.ListOptions{All: true})
	})
}

// Tag gives an image a name, which it takes from any other image.
func (i Images) Tag(ctx context.Context, id, name string) error {
	return i.client.do(ctx, "tag_image", func(ctx context.Context, api *client.Client) error {
		return api.ImageTag(ctx, id, name)
	})
}

// Remove removes a name, or an image by its id. It never forces, so an image that any container was made
// from is a Conflict, as is the id of one with several tags. One that is gone is no error.
func (i Images) Remove(ctx context.Context, ref string) error {
	return i.client.do(ctx, "remove_image", func(ctx context.Context, api *client.Client) error {
		_, err := api.ImageRemove(ctx, ref, image.RemoveOptions{PruneChildren: true})
		return ignoreNotFound(err)
	})
}
