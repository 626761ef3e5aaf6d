package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/client"
)

// PullImage pulls for as long as it takes, unless the download makes no progress for patience.
// Zero patience is endless.
func (c *Client) PullImage(ctx context.Context, ref string, auth registry.AuthConfig, patience time.Duration) error {
	credentials, err := registry.EncodeAuthConfig(auth)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(patience, func() {
		if patience > 0 {
			cancel(fmt.Errorf("the download made no progress for %s (--image-pull-progress-deadline): %w", patience, context.DeadlineExceeded))
		}
	})
	defer stall.Stop()

	_, err = open(ctx, c, "pull_image", func(ctx context.Context, api *client.Client) (none struct{}, err error) {
		body, err := api.ImagePull(ctx, ref, image.PullOptions{RegistryAuth: credentials})
		if err != nil {
			return none, err
		}
		defer body.Close()
		return none, followPull(body, func(downloading bool) {
			if stall.Stop(); downloading {
				stall.Reset(patience)
			}
		})
	})
	return err
}

// layerProgress is the last that a pull said of one layer.
type layerProgress struct {
	Status string `json:"status"`
	Detail struct {
		Current int64 `json:"current"`
	} `json:"progressDetail"`
}

// followPull reads a pull's messages to the end. It reports each one that says something new,
// and whether the daemon now waits for the registry.
func followPull(body io.Reader, progressed func(downloading bool)) error {
	layers := map[string]layerProgress{}
	for decoder := json.NewDecoder(body); ; {
		var message struct {
			layerProgress
			ID    string `json:"id"`
			Error *struct {
				Message string `json:"message"`
			} `json:"errorDetail"`
		}
		if err := decoder.Decode(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if message.Error != nil {
			return errors.New(message.Error.Message)
		}
		if layers[message.ID] != message.layerProgress {
			layers[message.ID] = message.layerProgress
			progressed(downloading(layers))
		}
	}
}

// downloading is false while the daemon works on its own disk, where long silences are normal.
func downloading(layers map[string]layerProgress) bool {
	var awaited, unpacking bool
	for _, layer := range layers {
		switch layer.Status {
		case "Extracting":
			return false
		case "Verifying Checksum", "Download complete", "Pull complete":
			unpacking = true
		case "Pulling fs layer", "Waiting", "Downloading":
			awaited = true
		}
	}
	return awaited || !unpacking
}
