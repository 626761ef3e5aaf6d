package docker

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"

	"github.com/dockshim/dockshim/internal/calls"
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

// ImageHistory describes the steps that made an image, the oldest first.
func (c *Client) ImageHistory(ctx context.Context, id string) ([]string, error) {
	return call(ctx, c, "image_history", func(ctx context.Context, api *client.Client) (steps []string, err error) {
		items, err := api.ImageHistory(ctx, id)
		for _, item := range slices.Backward(items) {
			steps = append(steps, item.CreatedBy+"\n"+item.Comment)
		}
		return steps, err
	})
}

// ParentImages returns the ids of the images that Docker won't remove, because the classic builder made others from them.
func (c *Client) ParentImages(ctx context.Context) ([]string, error) {
	return call(ctx, c, "list_images", func(ctx context.Context, api *client.Client) (ids []string, err error) {
		if c.Daemon().ContainerdStore { // It refuses none.
			return nil, nil
		}
		summaries, err := api.ImageList(ctx, image.ListOptions{All: true})
		for _, summary := range summaries {
			ids = append(ids, summary.ParentID)
		}
		return ids, err
	})
}

// LoadImages takes an archive as `docker save` writes one. It has no time limit of its own.
func (c *Client) LoadImages(ctx context.Context, archive io.Reader) error {
	reply, err := open(ctx, c, "load_images", func(ctx context.Context, api *client.Client) (image.LoadResponse, error) {
		return api.ImageLoad(ctx, archive, client.ImageLoadWithQuiet(true))
	})
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	for messages := json.NewDecoder(reply.Body); ; {
		var message struct{ Error string }
		if err := messages.Decode(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if message.Error != "" {
			return errors.New(message.Error)
		}
	}
}

// TagImage gives an image a name, which it takes from any other image.
func (c *Client) TagImage(ctx context.Context, id, name string) error {
	return c.do(ctx, "tag_image", func(ctx context.Context, api *client.Client) error {
		return api.ImageTag(ctx, id, name)
	})
}

// RemoveImage removes a name, or an image by its id. It never forces, so an image that any container was made
// from is a Conflict, as is the id of one with several tags. One that is gone is no error.
func (c *Client) RemoveImage(ctx context.Context, ref string) error {
	return c.do(ctx, "remove_image", func(ctx context.Context, api *client.Client) error {
		_, err := api.ImageRemove(ctx, ref, image.RemoveOptions{PruneChildren: true})
		return calls.IgnoreNotFound(err)
	})
}
