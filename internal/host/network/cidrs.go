package network

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/containerd/errdefs"

	pb "github.com/dockshim/dockshim/proto"
)

const nodeRecordID = "network"

// SetPodCIDR stores the node's pod CIDRs: the kubelet won't repeat them if we restart.
func (n *Network) SetPodCIDR(text string) error {
	cidrs, err := parseCIDRs(text)
	if len(cidrs) > 0 {
		n.Records.Keep(nodeRecordID, &pb.NodeRecord{PodCidrs: cidrs})
	}
	return err
}

// PodCIDRs are the node's, for the plugins that ask for them.
func (n *Network) PodCIDRs() []string {
	if record := n.Records.Get(nodeRecordID); record != nil {
		return record.GetPodCidrs()
	}
	cidrs, _ := parseCIDRs(n.options.PodCIDR) // Open has checked it.
	return cidrs
}

// parseCIDRs takes one CIDR, or on a dual-stack node two with a comma between.
func parseCIDRs(text string) ([]string, error) {
	cidrs := strings.Fields(strings.ReplaceAll(text, ",", " "))
	for _, cidr := range cidrs {
		if _, err := netip.ParsePrefix(cidr); err != nil {
			return nil, fmt.Errorf("pod_cidr: %q is not a CIDR: %w", cidr, errdefs.ErrInvalidArgument)
		}
	}
	return cidrs, nil
}
