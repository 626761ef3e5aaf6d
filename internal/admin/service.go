// Package admin answers operators: it serves the admin API, checks a node, and
// prints both as tables.
//
// It changes nothing, and keeps no state. A part that is down makes a gap in
// the answer, with the cause, and never an error: that is when people ask.
package admin

import (
	"context"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/cgroup"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/mirror"
	pb "github.com/dockshim/dockshim/proto"
	"github.com/dockshim/dockshim/runtimecm"
)

// Service is the admin API of a daemon. Every field must be set.
type Service struct {
	pb.UnimplementedAdminServer

	Version string
	Node    Node
	Engine  *docker.Client
	Mirror  *mirror.Mirror
	Runtime runtimeapi.RuntimeServiceServer
	Manager *runtimecm.Manager
	Cgroups *cgroup.Host
}

// Status describes the daemon from its memory, /proc and the cgroups. It never waits for Docker.
func (s *Service) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	status := &pb.StatusResponse{Version: s.Version, CgroupVersion: cgroupVersion(s.Cgroups), Runtime: s.runtimeInfo()}
	if daemon := s.Engine.Daemon(); daemon != nil {
		status.Docker = &pb.DockerInfo{
			Version: daemon.Version, ApiVersion: daemon.APIVersion, ImageStore: imageStore(daemon), CgroupDriver: daemon.CgroupDriver,
		}
	}
	if confirmed := s.Mirror.ConfirmedAt(); !confirmed.IsZero() {
		status.MirrorAgeSeconds = new(time.Since(confirmed).Seconds())
	}
	var err error
	if status.Counts, err = s.count(ctx); err != nil {
		status.CountsError = err.Error()
	}
	return status, nil
}

// Doctor checks the node.
func (s *Service) Doctor(ctx context.Context, _ *pb.DoctorRequest) (*pb.DoctorResponse, error) {
	return &pb.DoctorResponse{Findings: s.Node.Check(ctx)}, nil
}

func (s *Service) count(ctx context.Context) (*pb.Counts, error) {
	pods, err := s.Runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return nil, err
	}
	containers, err := s.Runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if err != nil {
		return nil, err
	}
	counts := &pb.Counts{Pods: int32(len(pods.GetItems())), Containers: int32(len(containers.GetContainers()))}
	for _, pod := range pods.GetItems() {
		if pod.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY {
			counts.ReadyPods++
		}
	}
	for _, container := range containers.GetContainers() {
		if container.GetState() == runtimeapi.ContainerState_CONTAINER_RUNNING {
			counts.RunningContainers++
		}
	}
	return counts, nil
}

func (s *Service) runtimeInfo() *pb.RuntimeInfo {
	status := s.Manager.Status()
	info := &pb.RuntimeInfo{Target: status.Target, Cgroup: status.Cgroup, Notes: status.Notes}
	for _, p := range status.Processes {
		info.Processes = append(info.Processes,
			&pb.RuntimeProcess{Role: p.Role, Name: p.Name, Pid: int32(p.PID), Cgroup: p.Cgroup, OomScoreAdj: int32(p.OOMScore)})
	}
	if status.Cgroup == "" {
		return info
	}
	usage, err := s.Cgroups.Usage(status.Cgroup)
	if err != nil {
		info.Notes = append(info.Notes, "the runtime's usage is unknown: "+err.Error())
		return info
	}
	info.Usage = &pb.RuntimeUsage{CpuSeconds: time.Duration(usage.CPUNanos).Seconds(), WorkingSetBytes: usage.WorkingSet()}
	if usage.MemoryLimit != cgroup.Unlimited {
		info.Usage.MemoryLimitBytes = usage.MemoryLimit
	}
	return info
}

func cgroupVersion(host *cgroup.Host) int32 {
	if host.V2() {
		return 2
	}
	return 1
}

func imageStore(daemon *docker.Daemon) string {
	if daemon.ContainerdStore {
		return "containerd"
	}
	return daemon.StorageDriver
}
