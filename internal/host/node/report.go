package node

import (
	"time"

	"github.com/dockshim/dockshim/internal/docker"
)

// Report is how the node stands, for people and for metrics.
type Report struct {
	// Outage says why Docker is out of touch. While it is set, the rest is the last known.
	Outage error
	// ConfirmedAt is when Docker last answered, or the zero time.
	ConfirmedAt time.Time
	Resyncs     uint64

	Docker *docker.Daemon // Nil until it has first answered.

	Pods, ReadyPods               int
	Containers, RunningContainers int

	// PinnedImages are those of Images that the kubelet may not collect. ImageDir is a folder on their disk.
	Images, PinnedImages ImageTotal
	ImageDir             string

	LogBytes, LogGaps, LogUnreadable uint64
}

// ImageTotal sums up images. A layer that several of them share is in the size of each.
type ImageTotal struct {
	Count int
	Bytes uint64
}

// Add counts one more image.
func (t *ImageTotal) Add(size uint64) {
	t.Count++
	t.Bytes += size
}
