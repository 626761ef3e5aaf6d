package shim

import "time"

// Report is how a Shim stands, for people and for metrics.
type Report struct {
	// Outage says why Docker is out of touch. While it is set, the rest is the last known.
	Outage error
	// ConfirmedAt is when Docker last answered the mirror, or the zero time.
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

// Report asks nothing of Docker.
func (s *Shim) Report() Report {
	m, logs := s.service.mirror, s.service.logs.Counters()
	snapshot := m.LastKnown()
	report := Report{
		ConfirmedAt: m.ConfirmedAt(), Resyncs: m.Resyncs(),
		Containers: len(snapshot.Containers),
		LogBytes:   logs.Bytes, LogGaps: logs.Gaps, LogUnreadable: logs.Unreadable,
	}
	_, report.Outage = m.Snapshot()
	if daemon := s.service.engine.Daemon(); daemon != nil {
		report.DockerVersion, report.DockerAPI = daemon.Version, daemon.APIVersion
		report.StorageDriver, report.CgroupDriver = daemon.StorageDriver, daemon.CgroupDriver
		report.ContainerdStore = daemon.ContainerdStore
	}
	for _, pod := range s.service.podsIn(snapshot) {
		if report.Pods++; pod.ready() {
			report.ReadyPods++
		}
	}
	for _, c := range snapshot.Containers {
		if c.Running() {
			report.RunningContainers++
		}
	}
	return report
}
