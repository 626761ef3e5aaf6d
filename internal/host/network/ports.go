package network

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker"
	pb "github.com/dockshim/dockshim/proto"
)

// HostPort is a port of the node that leads to a pod, as CNI's plugins are given it.
type HostPort struct {
	Port          int32  `json:"hostPort"`
	ContainerPort int32  `json:"containerPort"`
	Protocol      string `json:"protocol"` // In lower case.
	// IP is empty for every address of the node. 0.0.0.0 and :: are every address of their family.
	IP string `json:"hostIP,omitempty"`
}

// CheckHostPorts refuses a pod that asks for a port which a Docker container holds, since Docker's rule would take
// the traffic. It asks Docker only if the pod has a host port.
func (n *Network) CheckHostPorts(ctx context.Context, pod *runtimeapi.PodSandboxConfig) error {
	ports := hostPorts(pod)
	if len(ports) == 0 {
		return nil
	}
	published, err := n.options.Docker.PublishedPorts(ctx)
	if err != nil {
		return fmt.Errorf("see whether the pod's host ports are free: %w", err)
	}
	for _, port := range ports {
		if holder, held := port.HeldBy(published); held {
			return fmt.Errorf("hostPort %s is already published by the Docker container %q: stop that, or choose another port: %w",
				port, holder.Container, errdefs.ErrFailedPrecondition)
		}
	}
	return nil
}

// AttachedHostPorts are those that CNI was given for a pod.
func AttachedHostPorts(attachment *pb.Attachment) []HostPort {
	var asked capabilities
	_ = json.Unmarshal(attachment.GetCapabilities(), &asked) // A pod that is not attached has none.
	return asked.Ports
}

func hostPorts(pod *runtimeapi.PodSandboxConfig) (ports []HostPort) {
	for _, port := range pod.GetPortMappings() {
		if port.GetHostPort() != 0 { // 0 means none, not any.
			ports = append(ports, HostPort{
				Port: port.GetHostPort(), ContainerPort: port.GetContainerPort(),
				Protocol: strings.ToLower(port.GetProtocol().String()), IP: port.GetHostIp(),
			})
		}
	}
	return ports
}

// HeldBy finds a Docker container's port that would get some of the same packets.
func (p HostPort) HeldBy(published []docker.PublishedPort) (_ docker.PublishedPort, held bool) {
	i := slices.IndexFunc(published, p.overlaps)
	if i < 0 {
		return docker.PublishedPort{}, false
	}
	return published[i], true
}

func (p HostPort) overlaps(other docker.PublishedPort) bool {
	if p.Port != other.Port || p.Protocol != other.Protocol {
		return false
	} else if p.IP == "" || other.IP == "" {
		return true
	}
	a, errA := netip.ParseAddr(p.IP)
	b, errB := netip.ParseAddr(other.IP)
	a, b = a.Unmap(), b.Unmap()
	return cmp.Or(errA, errB) == nil && a.Is4() == b.Is4() && (a == b || a.IsUnspecified() || b.IsUnspecified())
}

// String has the form of docker ps, as in 127.0.0.1:80/tcp.
func (p HostPort) String() string {
	address := strconv.Itoa(int(p.Port))
	if p.IP != "" {
		address = net.JoinHostPort(p.IP, address)
	}
	return address + "/" + p.Protocol
}
