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
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Pull describes one.
type Pull struct {
	Name  string
	Login registry.AuthConfig
	// ProgressDeadline ends a download that has stalled, unless it is zero. The wait for a download slot that another pull holds doesn't count.
	ProgressDeadline time.Duration
	// Downloaded, if set, is told as the layers' bytes arrive.
	Downloaded func(bytes int64)
}

// ResolveImage asks the registry what a name stands for, and downloads no layer.
func (c *Client) ResolveImage(ctx context.Context, name string, login registry.AuthConfig) (ocispec.Descriptor, error) {
	credentials, err := registry.EncodeAuthConfig(login)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	return call(ctx, c, "resolve_image", func(ctx context.Context, api *client.Client) (ocispec.Descriptor, error) {
		found, err := api.DistributionInspect(ctx, name, credentials)
		if err == nil {
			err = found.Descriptor.Digest.Validate()
		}
		return found.Descriptor, err
	})
}

// PullImage pulls for as long as it takes.
func (c *Client) PullImage(ctx context.Context, pull Pull) error {
	timeout := pull.ProgressDeadline
	credentials, err := registry.EncodeAuthConfig(pull.Login)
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

	arrived := downloads{pull.Downloaded, map[string]*download{}}
	_, err = open(ctx, c, "pull_image", func(ctx context.Context, api *client.Client) (none struct{}, err error) {
		body, err := api.ImagePull(ctx, pull.Name, image.PullOptions{RegistryAuth: credentials})
		if err != nil {
			return none, err
		}
		defer body.Close()
		return none, followPull(body, queuesSilently, watch.report, arrived)
	})
	if queuesSilently {
		arrived.countUnsized(context.WithoutCancel(ctx), daemon.ContainerdSocket())
	}
	return err
}

// layerProgress is the last that a pull said of one layer.
type layerProgress struct {
	Status string `json:"status"`
	Detail struct {
		Current int64 `json:"current"`
		Total   int64 `json:"total"`
	} `json:"progressDetail"`
}

// followPull reads a pull's messages to the end. It reports each one that says something new.
func followPull(body io.Reader, queuesSilently bool, report func(pullProgress), arrived downloads) error {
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
			arrived.heard(message.ID, message.layerProgress)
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
