package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"

	"github.com/containernetworking/cni/libcni"
	"golang.org/x/sys/unix"

	pb "github.com/dockshim/dockshim/proto"
)

// legacyLoopback is a second network that cri-dockerd adds to every pod.
const legacyLoopback = "cni-loopback"

// Cached rebuilds an attachment that we have no record of from libcni's cache, which has an entry
// from the end of an ADD until its DEL. It returns nil when there is none.
func (n *Network) Cached(id string) *pb.Attachment {
	cni := libcni.NewCNIConfigWithCacheDir(n.options.BinDirs, n.options.CacheDir, nil)
	entries, _ := cni.GetCachedAttachments(id) // An unreadable cache is as good as an empty one.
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
	done := make(chan error)
	go func() {
		var err error
		ips, err = addressesIn(NamespacePath(id))
		done <- err
	}()
	if err := <-done; err != nil {
		return nil, fmt.Errorf("read the addresses of %s: %w", podInterface, err)
	}
	return ordered(ips), nil
}

// addressesIn needs a goroutine of its own: should the way back fail, its thread dies with it.
func addressesIn(path string) ([]net.IP, error) {
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer home.Close()
	pod, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer pod.Close()
	if err := unix.Setns(int(pod.Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	defer func() {
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
	}()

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
