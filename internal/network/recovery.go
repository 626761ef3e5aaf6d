package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"

	pb "github.com/dockshim/dockshim/proto"
)

// legacyLoopback is a second network that cri-dockerd adds to every pod.
const legacyLoopback = "cni-loopback"

// Cached rebuilds an attachment that we have no record of from libcni's cache, which has an entry
// from the end of an ADD until its DEL. It returns nil when there is none.
func (n *Network) Cached(id string) *pb.Attachment {
	entries, _ := n.cni(&pluginRunner{}).GetCachedAttachments(id) // An unreadable cache is as good as an empty one.
	for _, entry := range entries {
		capabilities, err := json.Marshal(entry.CapabilityArgs)
		if err != nil || entry.Network == legacyLoopback || entry.IfName != podInterface {
			continue
		}
		attachment := &pb.Attachment{Config: entry.Config, Capabilities: capabilities}
		for _, arg := range entry.CniArgs {
			if arg[0] != sandboxIDArg {
				attachment.Args = append(attachment.Args, &pb.CNIArg{Name: arg[0], Value: arg[1]})
			}
		}
		return attachment
	}
	return nil
}

// Resume pins the namespace of a pause that is already attached, and reads its addresses.
func Resume(id string, pausePid int) ([]string, error) {
	if err := pin(id, pausePid); err != nil {
		return nil, err
	}
	var ips []net.IP
	err := InNamespace(NamespacePath(id), func() (err error) {
		ips, err = podAddresses()
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read the addresses of %s: %w", podInterface, err)
	}
	return ordered(ips), nil
}

func podAddresses() ([]net.IP, error) {
	link, err := net.InterfaceByName(podInterface)
	if err != nil {
		return nil, err
	}
	addresses, err := link.Addrs()
	if err != nil {
		return nil, err
	}
	var ips []net.IP
	for _, address := range addresses {
		if subnet, ok := address.(*net.IPNet); ok && subnet.IP.IsGlobalUnicast() {
			ips = append(ips, subnet.IP)
		}
	}
	if len(ips) == 0 {
		return nil, errors.New("it has none")
	}
	return ips, nil
}
