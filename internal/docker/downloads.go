package docker

import (
	"context"
	"errors"
	"io"
	"slices"

	content "github.com/containerd/containerd/api/services/content/v1"
	"k8s.io/klog/v2"
)

// downloads works out from a pull's messages how many bytes have come.
type downloads struct {
	add    func(bytes int64)    // Nil if nobody counts.
	layers map[string]*download // By Docker's short form of their digests.
}

type download struct {
	counted, size int64 // The size is 0 while Docker has not told it.
	complete      bool
}

// heard relies on no one message, since Docker drops each that another follows at once.
func (d downloads) heard(id string, message layerProgress) {
	// The classic store gives the size of a download again as it extracts it.
	showsDownload := message.Status == "Downloading" || message.Status == "Download complete" || message.Status == "Extracting" && message.Detail.Total > 0
	if d.add != nil && d.layers[id] == nil && showsDownload {
		d.layers[id] = &download{}
	}
	layer := d.layers[id]
	if layer == nil {
		return
	}
	layer.size = max(layer.size, message.Detail.Total)
	layer.complete = layer.complete || slices.Contains([]string{"Download complete", "Extracting", "Pull complete"}, message.Status)
	if layer.complete {
		d.countUpTo(layer, layer.size)
	} else {
		d.countUpTo(layer, message.Detail.Current)
	}
}

func (d downloads) countUpTo(layer *download, bytes int64) {
	if bytes > layer.counted {
		d.add(bytes - layer.counted)
		layer.counted = bytes
	}
}

// countUnsized is for the containerd store. It looks at its downloads ten times a second, and never tells the size of one that was quicker.
func (d downloads) countUnsized(ctx context.Context, socket string) {
	var filters []string
	for id, layer := range d.layers {
		if layer.complete && layer.size == 0 {
			filters = append(filters, "digest~=^sha256:"+id)
		}
	}
	if len(filters) == 0 {
		return
	}
	err := withContent(ctx, socket, func(ctx context.Context, store content.ContentClient) error {
		pages, err := store.List(ctx, &content.ListContentRequest{Filters: filters})
		for err == nil {
			var page *content.ListContentResponse
			page, err = pages.Recv()
			for _, blob := range page.GetInfo() {
				d.add(blob.GetSize())
			}
		}
		return err
	})
	if !errors.Is(err, io.EOF) {
		klog.V(2).InfoS("Cannot count some of a pull's bytes", "err", err)
	}
}
