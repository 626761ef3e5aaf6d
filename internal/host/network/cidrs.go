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
	cidrs, err := ParseCIDRs(text)
	if len(cidrs) > 0 {
		n.cidrs.Keep(nodeRecordID, &pb.NodeRecord{PodCidrs: cidrs})
	}
	return err
}

// PodCIDRs are the node's, for the plugins that ask for them.
func (n *Network) PodCIDRs() []string {
	if record := n.cidrs.Get(nodeRecordID); record != nil {
		return record.GetPodCidrs()
	}
	cidrs, _ := ParseCIDRs(n.options.PodCIDR) // Open has checked it.
	return cidrs
}

// Flush saves the pod CIDRs, if that failed before.
func (n *Network) Flush() { n.cidrs.Flush() }

// Damaged says what is wrong with their record, if anything.
func (n *Network) Damaged() map[string]error { return n.cidrs.Problems() }

// ParseCIDRs takes one CIDR, or on a dual-stack node two with a comma between.
func ParseCIDRs(text string) ([]string, error) {
	cidrs := strings.Fields(strings.ReplaceAll(text, ",", " "))
	for _, cidr := range cidrs {
		if _, err := netip.ParsePrefix(cidr); err != nil {
			return nil, fmt.Errorf("pod_cidr: %q is not a CIDR: %w", cidr, errdefs.ErrInvalidArgument)
		}
	}
	return cidrs, nil
}
