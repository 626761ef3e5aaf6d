// Package doctor answers operators: it serves the admin API, checks a node, and
// prints both as tables.
//
// It changes nothing, and keeps no state. A part that is down makes a gap in
// the answer, with the cause, and never an error: that is when people ask.
package doctor

import (
	"context"
	"path"
	"time"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
	"github.com/dockshim/dockshim/runtimecm"
)

// Service is the admin API of a daemon.
type Service struct {
	pb.UnimplementedAdminServer

	config  Config
	report  func() node.Report
	manager *runtimecm.Manager
}

// NewService reports on a runtime with that config, and on a Manager.
func NewService(config Config, report func() node.Report, manager *runtimecm.Manager) *Service {
	return &Service{config: config, report: report, manager: manager}
}

// Status describes the daemon from its memory, /proc and the cgroups. It waits for nothing.
func (s *Service) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	cgroups, err := cgroup.Detect()
	if err != nil {
		return nil, err
	}
	status := &pb.StatusResponse{Version: s.config.Version, CgroupVersion: 1, Runtime: s.manager.Status()}
	if status.Runtime.GetCgroup() != "" {
		addUsage(status.Runtime, cgroups)
	}
	if cgroups.V2() {
		status.CgroupVersion = 2
	}
	report := s.report()
	if d := report.Docker; d != nil {
		status.Docker = &pb.DockerInfo{Version: d.Version, ApiVersion: d.APIVersion, CgroupDriver: d.CgroupDriver, ImageStore: imageStore(d)}
		status.Images = &pb.ImagesInfo{
			Count: int32(report.Images.Count), Bytes: report.Images.Bytes,
			PinnedCount: int32(report.PinnedImages.Count), PinnedBytes: report.PinnedImages.Bytes,
		}
	}
	if result := s.config.result(); result != nil {
		status.Holder = holderInfo(s.config, result)
	}
	if !report.ConfirmedAt.IsZero() {
		status.MirrorAgeSeconds = new(time.Since(report.ConfirmedAt).Seconds())
	}
	if report.Outage != nil {
		status.CountsError = report.Outage.Error()
	} else {
		status.Counts = &pb.Counts{
			Pods: int32(report.Pods), ReadyPods: int32(report.ReadyPods),
			Containers: int32(report.Containers), RunningContainers: int32(report.RunningContainers),
		}
	}
	return status, nil
}

// Doctor checks the node.
func (s *Service) Doctor(ctx context.Context, _ *pb.DoctorRequest) (*pb.DoctorResponse, error) {
	findings := Check(ctx, s.config)
	if report := s.report(); report.ImageDir != "" {
		findings = append(findings, checkImages(report))
	}
	if target := s.manager.Status().Target; target != "" {
		findings = append(findings, checkRuntimeCgroup(target, cgroup.SystemdRuns()))
	}
	return &pb.DoctorResponse{Findings: findings}, nil
}

// checkRuntimeCgroup recommends Docker's own unit, as journald files a line under the unit of its writer's cgroup.
func checkRuntimeCgroup(target string, systemd bool) *pb.Finding {
	const c check = "runtime cgroup"
	if isDockers, _ := path.Match("*docker*.service", path.Base(target)); isDockers || !systemd {
		return c.ok(target)
	}
	return c.warn(target+" is not Docker's unit, so journalctl -u docker lacks dockerd's log",
		"set --runtime-cgroups=/system.slice/docker.service, and restart dockshim and Docker; or read journalctl -t dockerd")
}

func addUsage(info *pb.RuntimeInfo, cgroups *cgroup.Host) {
	usage, err := cgroups.Usage(info.GetCgroup())
	if err != nil {
		info.Notes = append(info.Notes, "the runtime's usage is unknown: "+err.Error())
		return
	}
	info.Usage = &pb.RuntimeUsage{
		CpuSeconds: time.Duration(usage.CPUNanos).Seconds(), WorkingSetBytes: usage.WorkingSet(), MemoryLimitBytes: cgroup.OrZero(usage.MemoryLimit),
	}
}

func imageStore(daemon *docker.Daemon) string {
	if daemon.ContainerdStore {
		return "containerd"
	}
	return daemon.StorageDriver
}
