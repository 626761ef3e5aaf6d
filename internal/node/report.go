package node

import "time"

// Report is how the node stands, for people and for metrics.
type Report struct {
	// Outage says why Docker is out of touch. While it is set, the rest is the last known.
	Outage error
	// ConfirmedAt is when Docker last answered, or the zero time.
	ConfirmedAt time.Time
	Resyncs     uint64

	// These are empty until Docker has first answered.
	DockerVersion, DockerAPI    string
	StorageDriver, CgroupDriver string
	ContainerdStore             bool

	Pods, ReadyPods               int
	Containers, RunningContainers int

	LogBytes, LogGaps, LogUnreadable uint64
}
