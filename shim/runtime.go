package shim

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/host/cgroup"
)

const (
	// kubeletAPIVersion is the only value that the kubelet accepts.
	kubeletAPIVersion = "0.1.0"
	// runtimeName starts each container's id in a pod's status, so it must be cri-dockerd's.
	runtimeName = "docker"
	// recordsReadable is a condition of our own, present only when it is false.
	recordsReadable = "RecordsReadable"
)

// Version answers without Docker too, since clients call it to test their connection.
func (s *Shim) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	reply := &runtimeapi.VersionResponse{Version: kubeletAPIVersion, RuntimeName: runtimeName, RuntimeVersion: "unknown", RuntimeApiVersion: "v1"}
	if daemon := s.node(); daemon != nil {
		reply.RuntimeVersion = daemon.Version
	}
	return reply, nil
}

// Status decides whether the node is Ready.
func (s *Shim) Status(ctx context.Context, r *runtimeapi.StatusRequest) (reply *runtimeapi.StatusResponse, err error) {
	unready, reason := s.mirror.Outage(), "DockerDaemonNotReady"
	if unready == nil {
		unready, reason = s.untried(), "RuntimesOnTrial"
	}
	network := s.network.Health(ctx)
	networkReason := "NetworkPluginNotReady"
	if network.Ready() {
		networkReason = "ConfigIgnored"
	}
	conditions := []*runtimeapi.RuntimeCondition{
		condition(runtimeapi.RuntimeReady, unready == nil, reason, unready),
		condition(runtimeapi.NetworkReady, network.Ready(), networkReason, network.Problem),
	}
	if err := s.unreadableRecords(); err != nil {
		conditions = append(conditions, condition(recordsReadable, false, "UnreadableRecord", err))
	}
	reply = &runtimeapi.StatusResponse{
		Status:   &runtimeapi.RuntimeStatus{Conditions: conditions},
		Features: &runtimeapi.RuntimeFeatures{SupplementalGroupsPolicy: true},
	}
	if n := s.node(); n != nil {
		reply.RuntimeHandlers = s.handlers(n)
		reply.Features.UserNamespacesHostNetwork = slices.ContainsFunc(reply.RuntimeHandlers, func(h *runtimeapi.RuntimeHandler) bool { return h.GetFeatures().GetUserNamespaces() })
		reply.Features.MountOptions = s.trials.Latest(n, "").GetDockerRuntime() != ""
	}
	if r.GetVerbose() {
		reply.Info, err = verbose("config", runtimeInfo{
			Version: s.config.Version, StateDir: s.config.StateDir, PauseImage: s.images.Pause(),
			CNIConfig: network.File, CNIBinDirs: s.config.CNIBinDirs, PodCIDRs: s.network.PodCIDRs(),
			DockerEndpoint: s.config.DockerEndpoint, Docker: s.engine.Daemon(),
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

func (s *Shim) unreadableRecords() error {
	var errs []error
	for _, problems := range []map[string]error{s.pods.Damaged(), s.containers.Damaged(), s.network.Damaged()} {
		errs = slices.AppendSeq(errs, maps.Values(problems))
	}
	return errors.Join(errs...)
}

// RuntimeConfig tells the kubelet which cgroup driver to use: Docker's.
func (s *Shim) RuntimeConfig(context.Context, *runtimeapi.RuntimeConfigRequest) (*runtimeapi.RuntimeConfigResponse, error) {
	if err := s.mirror.Outage(); err != nil {
		return nil, err
	}
	driver := runtimeapi.CgroupDriver_CGROUPFS
	if s.node().Driver == cgroup.Systemd {
		driver = runtimeapi.CgroupDriver_SYSTEMD
	}
	return &runtimeapi.RuntimeConfigResponse{Linux: &runtimeapi.LinuxRuntimeConfiguration{CgroupDriver: driver}}, nil
}

// UpdateRuntimeConfig takes the node's pod CIDRs.
func (s *Shim) UpdateRuntimeConfig(_ context.Context, r *runtimeapi.UpdateRuntimeConfigRequest) (*runtimeapi.UpdateRuntimeConfigResponse, error) {
	return &runtimeapi.UpdateRuntimeConfigResponse{}, s.network.SetPodCIDR(r.GetRuntimeConfig().GetNetworkConfig().GetPodCidr())
}
