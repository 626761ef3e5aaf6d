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

// PullImage pulls for as long as it takes, unless the download makes no progress for timeout.
// Zero timeout is endless. The wait for a download slot that another pull holds doesn't count.
func (c *Client) PullImage(ctx context.Context, ref string, auth registry.AuthConfig, timeout time.Duration) error {
	credentials, err := registry.EncodeAuthConfig(auth)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// The containerd store doesn't say when a pull waits for a slot, and has even manifests wait.
	daemon := c.Daemon()
	queuesSilently := daemon != nil && daemon.ContainerdStore
	watch := watchPull(&downloadSlots, timeout, progressOf(nil, queuesSilently), func() {
		cancel(fmt.Errorf("the download made no progress for %s (--image-pull-progress-deadline): %w", timeout, context.DeadlineExceeded))
	})
	defer watch.stop()

	_, err = open(ctx, c, "pull_image", func(ctx context.Context, api *client.Client) (none struct{}, err error) {
		body, err := api.ImagePull(ctx, ref, image.PullOptions{RegistryAuth: credentials})
		if err != nil {
			return none, err
		}
		defer body.Close()
		return none, followPull(body, queuesSilently, watch.report)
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

// followPull reads a pull's messages to the end. It reports each one that says something new.
func followPull(body io.Reader, queuesSilently bool, report func(pullProgress)) error {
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
			report(progressOf(layers, queuesSilently))
		}
	}
}

// pullProgress sums up the layers of a pull.
type pullProgress struct {
	local      bool // The daemon works on its own disk, where long silences are normal.
	holdsSlot  bool // A layer is being downloaded.
	queued     bool // No layer is, and the pull may be waiting for a slot.
	downloaded int  // How many layers have arrived.
}

func progressOf(layers map[string]layerProgress, queuesSilently bool) (p pullProgress) {
	var extracting, waiting bool
	for _, layer := range layers {
		switch layer.Status {
		case "Extracting":
			extracting = true
			p.downloaded++
		case "Verifying Checksum", "Download complete", "Pull complete":
			p.downloaded++
		case "Waiting":
			waiting = true
		case "Pulling fs layer":
			waiting = waiting || queuesSilently
			p.holdsSlot = p.holdsSlot || !queuesSilently
		case "Downloading":
			p.holdsSlot = true
		}
	}
	p.local = extracting || p.downloaded > 0 && !waiting && !p.holdsSlot
	p.queued = !p.local && !p.holdsSlot && (waiting || queuesSilently)
	return p
}
