package shim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/cgroup"
	"github.com/dockshim/dockshim/internal/docker"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	// kubeletAPIVersion is the only value that the kubelet accepts.
	kubeletAPIVersion = "0.1.0"
	// runtimeName starts each container's id in a pod's status, so it must be cri-dockerd's.
	runtimeName = "docker"
	// recordsReadable is a condition of our own, present only when it is false.
	recordsReadable = "RecordsReadable"

	nodeRecordID = "network"
)

// Version answers without Docker too, since clients call it to test their connection.
func (s *service) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	reply := &runtimeapi.VersionResponse{Version: kubeletAPIVersion, RuntimeName: runtimeName, RuntimeVersion: "unknown", RuntimeApiVersion: "v1"}
	if daemon := s.engine.Daemon(); daemon != nil {
		reply.RuntimeVersion = daemon.Version
	}
	return reply, nil
}

// Status decides whether the node is Ready.
func (s *service) Status(ctx context.Context, r *runtimeapi.StatusRequest) (reply *runtimeapi.StatusResponse, err error) {
	_, outage := s.mirror.Snapshot()
	network := s.network.Health(ctx)
	networkReason := "NetworkPluginNotReady"
	if network.Ready() {
		networkReason = "ConfigIgnored"
	}
	conditions := []*runtimeapi.RuntimeCondition{
		condition(runtimeapi.RuntimeReady, outage == nil, "DockerDaemonNotReady", outage),
		condition(runtimeapi.NetworkReady, network.Ready(), networkReason, network.Problem),
	}
	if err := s.unreadableRecords(); err != nil {
		conditions = append(conditions, condition(recordsReadable, false, "UnreadableRecord", err))
	}
	reply = &runtimeapi.StatusResponse{
		Status:   &runtimeapi.RuntimeStatus{Conditions: conditions},
		Features: &runtimeapi.RuntimeFeatures{SupplementalGroupsPolicy: true},
	}
	daemon := s.engine.Daemon()
	if daemon != nil {
		reply.RuntimeHandlers = s.handlers(daemon)
	}
	if r.GetVerbose() {
		reply.Info, err = verbose("config", runtimeInfo{
			Version: s.config.Version, StateDir: s.config.StateDir, PauseImage: s.pauseImage(),
			CNIConfig: network.File, CNIBinDirs: s.config.CNIBinDirs, PodCIDRs: s.podCIDRs(),
			DockerEndpoint: s.config.DockerEndpoint, Docker: daemon,
		})
	}
	return reply, err
}

type runtimeInfo struct {
	Version        string         `json:"dockshimVersion"`
	StateDir       string         `json:"stateDir"`
	PauseImage     string         `json:"sandboxImage"` // kubeadm reads this key.
	CNIConfig      string         `json:"cniConfig"`
	CNIBinDirs     []string       `json:"cniBinDirs"`
	PodCIDRs       []string       `json:"podCIDRs"`
	DockerEndpoint string         `json:"dockerEndpoint"`
	Docker         *docker.Daemon `json:"docker"`
}

func condition(kind string, met bool, reason string, problem error) *runtimeapi.RuntimeCondition {
	c := &runtimeapi.RuntimeCondition{Type: kind, Status: met}
	if problem != nil {
		// The text may quote a file, and protobuf takes only UTF-8.
		c.Reason, c.Message = reason, strings.ToValidUTF8(problem.Error(), "?")
	}
	return c
}

func (s *service) unreadableRecords() error {
	var errs []error
	for _, problems := range []map[string]error{s.sandboxes.Problems(), s.resources.Problems(), s.node.Problems()} {
		errs = slices.AppendSeq(errs, maps.Values(problems))
	}
	return errors.Join(errs...)
}

// handlers starts with the default one, which has no name.
func (s *service) handlers(daemon *docker.Daemon) []*runtimeapi.RuntimeHandler {
	names := slices.AppendSeq([]string{"", legacyHandler}, maps.Keys(daemon.Runtimes))
	slices.Sort(names)
	return mapped(slices.Compact(names), func(name string) *runtimeapi.RuntimeHandler {
		runtime, _ := s.runtimeFor("", name)
		return &runtimeapi.RuntimeHandler{
			Name:     name,
			Features: &runtimeapi.RuntimeHandlerFeatures{RecursiveReadOnlyMounts: s.nodeFor(runtime).RecursiveReadOnly},
		}
	})
}

// RuntimeConfig tells the kubelet which cgroup driver to use: Docker's.
func (s *service) RuntimeConfig(context.Context, *runtimeapi.RuntimeConfigRequest) (*runtimeapi.RuntimeConfigResponse, error) {
	if _, err := s.mirror.Snapshot(); err != nil {
		return nil, err
	}
	driver := runtimeapi.CgroupDriver_CGROUPFS
	if s.cgroupDriver() == cgroup.Systemd {
		driver = runtimeapi.CgroupDriver_SYSTEMD
	}
	return &runtimeapi.RuntimeConfigResponse{Linux: &runtimeapi.LinuxRuntimeConfiguration{CgroupDriver: driver}}, nil
}

// UpdateRuntimeConfig stores the node's pod CIDRs: the kubelet won't repeat them if we restart.
func (s *service) UpdateRuntimeConfig(_ context.Context, r *runtimeapi.UpdateRuntimeConfigRequest) (*runtimeapi.UpdateRuntimeConfigResponse, error) {
	cidrs, err := parseCIDRs(r.GetRuntimeConfig().GetNetworkConfig().GetPodCidr())
	if err == nil && len(cidrs) > 0 {
		s.node.Keep(nodeRecordID, &pb.NodeRecord{PodCidrs: cidrs})
	}
	return &runtimeapi.UpdateRuntimeConfigResponse{}, err
}

func (s *service) podCIDRs() []string {
	if record := s.node.Get(nodeRecordID); record != nil {
		return record.GetPodCidrs()
	}
	cidrs, _ := parseCIDRs(s.config.PodCIDR) // New has checked it.
	return cidrs
}

// parseCIDRs takes one CIDR, or on a dual-stack node two with a comma between.
func parseCIDRs(text string) ([]string, error) {
	if text == "" {
		return nil, nil
	}
	cidrs := mapped(strings.Split(text, ","), strings.TrimSpace)
	for _, cidr := range cidrs {
		if _, err := netip.ParsePrefix(cidr); err != nil {
			return nil, fmt.Errorf("pod_cidr: %q is not a CIDR: %w", cidr, errdefs.ErrInvalidArgument)
		}
	}
	return cidrs, nil
}
