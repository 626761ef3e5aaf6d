package network

import (
	"cmp"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"

	"github.com/containernetworking/cni/libcni"

	"github.com/dockshim/dockshim/internal/host/proc"
	pb "github.com/dockshim/dockshim/proto"
)

// ErrNoAddress means that a pod's namespace was looked into, and has no address.
var ErrNoAddress = errors.New(podInterface + " has no address")

// Cached rebuilds an attachment that we have no record of from libcni's cache, which has an entry
// from the end of an ADD until its DEL. It returns nil when there is none but on the ignored network.
func (n *Network) Cached(id, ignored string) *pb.Attachment {
	entries, _ := n.cni(&pluginRunner{}).GetCachedAttachments(id) // An unreadable cache is as good as an empty one.
	for _, entry := range entries {
		if attachment := attachmentOf(entry); attachment != nil && entry.Network != ignored {
			return attachment
		}
	}
	return nil
}

// attachmentOf returns nil for an entry that is not of a pod's own interface.
func attachmentOf(entry *libcni.NetworkAttachment) *pb.Attachment {
	capabilities, err := json.Marshal(entry.CapabilityArgs)
	if err != nil || entry.IfName != podInterface {
		return nil
	}
	attachment := &pb.Attachment{Config: entry.Config, Capabilities: capabilities}
	for _, arg := range entry.CniArgs {
		if arg[0] != sandboxIDArg {
			attachment.Args = append(attachment.Args, &pb.CNIArg{Name: arg[0], Value: arg[1]})
		}
	}
	return attachment
}

// Uncache drops an entry that no DEL will.
func (n *Network) Uncache(id, network string) {
	_ = os.Remove(filepath.Join(n.options.CacheDir, "results", network+"-"+id+"-"+podInterface))
}

// Resume reads the addresses of a holder that is already attached, and pins its namespace. If only the
// pin fails, it returns both the addresses and an error.
func Resume(id string, holderPID int) ([]string, error) {
	path := proc.Path(holderPID, "ns/net")
	if isHosts(path) {
		return nil, ErrNoAddress
	}
	var ips []net.IP
	err := InNamespace(path, func() (err error) {
		_, ips, err = podAddresses()
		return err
	})
	if len(ips) == 0 {
		return nil, cmp.Or(err, ErrNoAddress)
	}
	return ordered(ips), pin(id, holderPID)
}
