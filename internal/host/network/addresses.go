package network

import (
	"encoding/binary"
	"errors"
	"net"
	"slices"

	"github.com/containernetworking/cni/libcni"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
)

// podAddresses reads them from the network namespace of the calling thread. The index is 0 if that has no such interface.
func podAddresses() (index int, ips []net.IP, _ error) {
	links, err := net.Interfaces()
	i := slices.IndexFunc(links, func(link net.Interface) bool { return link.Name == podInterface })
	if i < 0 {
		return 0, nil, err
	}
	addresses, err := links[i].Addrs()
	for _, address := range addresses {
		if subnet, ok := address.(*net.IPNet); ok && subnet.IP.IsGlobalUnicast() {
			ips = append(ips, subnet.IP)
		}
	}
	return links[i].Index, ips, err
}

// restoreAddresses puts back those that a gVisor sandbox has taken for its own network stack.
// The bridge and ptp plugins find a pod's masquerading rules by them, and would leave those for ever.
func (n *Network) restoreAddresses(id string, list *libcni.NetworkConfigList) {
	cached, _ := n.cni(&pluginRunner{}).GetNetworkListCachedResult(list, &libcni.RuntimeConf{ContainerID: id, IfName: podInterface})
	if cached == nil { // Its ADD never ended, or its DEL has.
		return
	}
	result, err := current.NewResultFromResult(cached)
	if err == nil {
		err = InNamespace(NamespacePath(id), func() error {
			index, present, err := podAddresses()
			if index == 0 || len(present) > 0 {
				return err
			}
			for _, ip := range podIPs(result) {
				err = errors.Join(err, addAddress(index, ip))
			}
			return err
		})
	}
	if err != nil { // After a reboot there is no namespace, and no rule either.
		klog.V(2).InfoS("Cannot restore a pod's addresses before CNI's DEL", "id", id, "err", err)
	}
}

func addAddress(index int, address net.IPNet) error {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	prefix, _ := address.Mask.Size()
	message, ip := unix.IfAddrmsg{Family: unix.AF_INET, Prefixlen: uint8(prefix), Index: uint32(index)}, address.IP.To4()
	if ip == nil {
		message.Family, ip = unix.AF_INET6, address.IP
	}
	header, headerErr := binary.Append(nil, binary.NativeEndian, message)
	attributes, err := netlink.MarshalAttributes([]netlink.Attribute{{Type: unix.IFA_LOCAL, Data: ip}})
	if err = errors.Join(headerErr, err); err != nil {
		return err
	}
	_, err = conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.RTM_NEWADDR, Flags: netlink.Request | netlink.Create | netlink.Acknowledge}, Data: append(header, attributes...),
	})
	return err
}
