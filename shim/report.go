package shim

import (
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/node"
)

// Report says how a Shim stands, for people and for metrics. It asks nothing of Docker.
func (s *Shim) Report() node.Report {
	p, logs := s.parts, s.parts.logs.Counters()
	report := node.Report{Outage: p.outage(), LogBytes: logs.Bytes, LogGaps: logs.Gaps, LogUnreadable: logs.Unreadable}
	report.ConfirmedAt, report.Resyncs = p.mirror.Contact()
	if daemon := p.node(); daemon != nil {
		report.DockerVersion, report.DockerAPI = daemon.Version, daemon.APIVersion
		report.StorageDriver, report.CgroupDriver = daemon.StorageDriver, daemon.CgroupDriver
		report.ContainerdStore = daemon.ContainerdStore
	}
	for _, pod := range p.pods.All() {
		report.Pods++
		if pod.Ready() {
			report.ReadyPods++
		}
	}
	for _, c := range p.mirror.LastKnown().Where(func(o *translate.Object) bool { return o.Container != nil }) {
		report.Containers++
		if c.Running() {
			report.RunningContainers++
		}
	}
	report.ImageDir = p.layers.Dir()
	for _, image := range p.images.LastKnown() {
		report.Images.Add(image.Size)
		if p.images.Pinned(image) {
			report.PinnedImages.Add(image.Size)
		}
	}
	return report
}
