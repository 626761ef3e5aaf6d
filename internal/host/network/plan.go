package network

import (
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "github.com/dockshim/dockshim/proto"
)

// capabilities are CNI's conventional arguments. A plugin gets only those that its config asks for.
type capabilities struct {
	Ports       []HostPort            `json:"portMappings,omitempty"`
	Bandwidth   bandwidth             `json:"bandwidth,omitzero"`
	IPRanges    [][]ipRange           `json:"ipRanges,omitempty"`
	DNS         *runtimeapi.DNSConfig `json:"dns,omitempty"`
	CgroupPath  string                `json:"cgroupPath,omitempty"`
	Annotations map[string]string     `json:"io.kubernetes.cri.pod-annotations,omitempty"`
}

// bandwidth is in bits, and bits a second.
type bandwidth struct {
	IngressRate  uint64 `json:"ingressRate,omitempty"`
	IngressBurst uint64 `json:"ingressBurst,omitempty"`
	EgressRate   uint64 `json:"egressRate,omitempty"`
	EgressBurst  uint64 `json:"egressBurst,omitempty"`
}

type ipRange struct {
	Subnet string `json:"subnet"`
}

// Plan returns how a pod would be attached, with the config now in force for its handler.
func (n *Network) Plan(pod *runtimeapi.PodSandboxConfig, handler string) (*pb.Attachment, error) {
	asked := capabilities{Ports: hostPorts(pod), DNS: pod.GetDnsConfig(), Annotations: pod.GetAnnotations(), CgroupPath: pod.GetLinux().GetCgroupParent()}
	var err error
	if asked.Bandwidth.IngressRate, asked.Bandwidth.IngressBurst, err = limit(pod, "kubernetes.io/ingress-bandwidth"); err != nil {
		return nil, err
	}
	if asked.Bandwidth.EgressRate, asked.Bandwidth.EgressBurst, err = limit(pod, "kubernetes.io/egress-bandwidth"); err != nil {
		return nil, err
	}
	for _, cidr := range n.PodCIDRs() {
		asked.IPRanges = append(asked.IPRanges, []ipRange{{Subnet: cidr}})
	}
	encoded, err := json.Marshal(asked)
	if err != nil {
		return nil, err
	}

	status := n.StatusFor(handler)
	if !status.Ready() {
		return nil, fmt.Errorf("the pod network is not ready: %w: %w", status.Problem, errdefs.ErrFailedPrecondition)
	}
	// Arguments are joined with ; and =. Escaping changes no name that Kubernetes allows.
	metadata := pod.GetMetadata()
	return &pb.Attachment{Config: status.list.Bytes, Handler: handler, Capabilities: encoded, Args: []*pb.CNIArg{
		{Name: "IgnoreUnknown", Value: "1"},
		{Name: "K8S_POD_NAMESPACE", Value: url.QueryEscape(metadata.GetNamespace())},
		{Name: "K8S_POD_NAME", Value: url.QueryEscape(metadata.GetName())},
		{Name: "K8S_POD_UID", Value: url.QueryEscape(metadata.GetUid())},
	}}, nil
}

// quantitySuffixes are those of a Kubernetes quantity.
var quantitySuffixes = map[string]float64{
	"n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15,
	"Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40, "Pi": 1 << 50,
}

const (
	minRate, maxRate = 1e3, 1e15 // Kubernetes's bounds.
	// A burst is one second's worth, but holds a whole offloaded packet and fits the plugin's field.
	minBurst, maxBurst = 1 << 20, math.MaxInt32
)

func limit(pod *runtimeapi.PodSandboxConfig, annotation string) (rate, burst uint64, err error) {
	text, ok := pod.GetAnnotations()[annotation]
	if !ok {
		return 0, 0, nil
	}
	digits := strings.TrimRight(text, "numkKMGTPi")
	number, err := strconv.ParseFloat(digits, 64)
	bits := number * quantitySuffixes[text[len(digits):]]
	if inRange := bits >= minRate && bits <= maxRate; err != nil || !inRange {
		return 0, 0, fmt.Errorf("annotations[%s]: %q is not a rate from 1k to 1P, such as 10M: %w", annotation, text, errdefs.ErrInvalidArgument)
	}
	return uint64(bits), min(max(uint64(bits), minBurst), maxBurst), nil
}
