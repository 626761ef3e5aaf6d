package docker

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	content "github.com/containerd/containerd/api/services/content/v1"
	"github.com/distribution/reference"
	"google.golang.org/grpc/metadata"

	"github.com/dockshim/dockshim/internal/calls"
)

// sourceLabel, with a registry's host after it, lists the repositories there that containerd knows to have some content.
const sourceLabel = "containerd.io/distribution.source."

// Sources are the repositories that have an image, as far as Docker has seen.
type Sources struct {
	Repositories []string // In full, such as docker.io/library/busybox.
	// Tagged means that a build, a load or `docker tag` has named it, so a registry may not know its tags.
	// The containerd store doesn't tell.
	Tagged bool
}

// ImageSources tells a pulled image from one that exists only here. The classic store gives an image a digest only
// in a pull or a push. The containerd store gives every image one, so there containerd is asked.
func (c *Client) ImageSources(ctx context.Context, id string) (Sources, error) {
	if c.Daemon().ContainerdStore {
		return containerdSources(ctx, id, c.Daemon().ContainerdSocket())
	}
	details, err := c.InspectImage(ctx, id)
	sources := Sources{Tagged: !details.Metadata.LastTagTime.IsZero()}
	for _, digest := range details.RepoDigests {
		if named, err := reference.ParseNormalizedNamed(digest); err == nil {
			sources.Repositories = append(sources.Repositories, named.Name())
		}
	}
	return sources, err
}

// withContent lends a client of the content store in which containerd keeps Docker's images.
func withContent(ctx context.Context, socket string, use func(context.Context, content.ContentClient) error) error {
	conn, err := calls.Dial(socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(ctx, "containerd-namespace", "moby"), containerdTimeout)
	defer cancel()
	return use(ctx, content.NewContentClient(conn))
}

func containerdSources(ctx context.Context, id, socket string) (sources Sources, err error) {
	var reply *content.InfoResponse
	err = withContent(ctx, socket, func(ctx context.Context, store content.ContentClient) (err error) {
		reply, err = store.Info(ctx, &content.InfoRequest{Digest: id})
		return err
	})
	if err != nil {
		return sources, fmt.Errorf("ask containerd where image %s came from: %w", id, err)
	}
	for label, paths := range reply.GetInfo().GetLabels() {
		if host, ok := strings.CutPrefix(label, sourceLabel); ok {
			for path := range strings.SplitSeq(paths, ",") {
				sources.Repositories = append(sources.Repositories, host+"/"+path)
			}
		}
	}
	return sources, nil
}

// Has reports whether the repository of a full name is among the sources.
func (s Sources) Has(name string) bool {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return false
	}
	host := (&url.URL{Host: reference.Domain(named)}).Hostname() // containerd leaves out a registry's port.
	return slices.Contains(s.Repositories, named.Name()) || slices.Contains(s.Repositories, host+"/"+reference.Path(named))
}
