package shim

import (
	"github.com/dockshim/dockshim/internal/host/node"
)

// Report says how a Shim stands, for people and for metrics. It asks nothing of Docker.
func (s *Shim) Report() node.Report {
	copied, monitored := s.logs.Counters(), s.monitors.Counters()
	report := node.Report{
		Docker: s.engine.Daemon(), Outage: s.mirror.Outage(),
		LogBytes: copied.Bytes + monitored.Bytes.Load(), LogGaps: copied.Gaps + monitored.Gaps.Load(), LogUnreadable: copied.Unreadable,
	}
	report.ConfirmedAt, report.Resyncs = s.mirror.Contact()
	for _, pod := range s.pods.All() {
		report.Pods++
		if pod.Ready() {
			report.ReadyPods++
		}
	}
	for _, c := range s.containers.All() {
		report.Containers++
		if c.Running() {
			report.RunningContainers++
		}
	}
	report.ImageDir = s.layers.Dir()
	for _, image := range s.images.LastKnown() {
		report.Images.Add(image.Size)
		if s.images.Pinned(image) {
			report.PinnedImages.Add(image.Size)
		}
	}
	return report
}
