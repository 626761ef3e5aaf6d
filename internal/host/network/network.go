// Package network gives a pod its network namespace and its CNI attachment.
//
// Plan decides everything and does nothing, so that the caller can store the attachment before
// Add acts on it. Del needs only that stored attachment: not the holder, nor the CNI
// config of the day. Del is idempotent, and undoes any part of an Add.
package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/containernetworking/cni/libcni"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/host/firewall"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	// podInterface is the name that the kubelet and CNI plugins expect.
	podInterface = "eth0"
	// sandboxIDArg is the one argument that isn't stored: a plan is made before there is an id.
	sandboxIDArg = "K8S_POD_INFRA_CONTAINER_ID"
)

// Options say where CNI's files are, and what else a Network works with.
type Options struct {
	ConfDir string
	// HandlerDirs take its place for the pods of some RuntimeClass handlers.
	HandlerDirs map[string]string
	BinDirs     []string
	CacheDir    string
	PodCIDR     string // In force until SetPodCIDR.
	// Observe, if set, is told of each finished "add" and "del".
	Observe func(operation string, took time.Duration, err error)

	// The rest is for Open alone.
	Docker *docker.Client
	// PodForwarding lets pods through the firewall that Docker has closed.
	PodForwarding bool
	// Attachments are those of all pods, from before Add until after Del.
	Attachments func() []*pb.Attachment
}

// Network is safe for concurrent use on different pods.
type Network struct {
	options  Options
	cidrs    *records.Table[*pb.NodeRecord]
	folders  map[string]*folder // By handler. The usual one has no name.
	firewall *firewall.Keeper
	// collected is the config under which garbage was last collected.
	collected []byte
}

// New returns a Network that stores nothing, and is only good for a look at the config.
func New(options Options) *Network {
	n := &Network{options: options, folders: map[string]*folder{"": {dir: options.ConfDir, plugins: options.BinDirs}}}
	for handler, dir := range options.HandlerDirs {
		n.folders[handler] = &folder{dir: dir, plugins: options.BinDirs}
	}
	return n
}

// Open needs no config yet: that is read whenever it is needed.
func Open(options Options, stateDir string) (n *Network, err error) {
	if _, err := ParseCIDRs(options.PodCIDR); err != nil {
		return nil, err
	}
	n = New(options)
	n.firewall = firewall.New(firewall.Options{Off: !options.PodForwarding, PodBridges: n.bridges, Docker: options.Docker})
	if n.cidrs, err = records.OpenTable[*pb.NodeRecord](filepath.Join(stateDir, "node")); err != nil {
		return nil, err
	}
	store, err := records.Open[*pb.CNIConfigRecord](filepath.Join(stateDir, "cni"))
	if err != nil {
		return nil, err
	}
	for handler, f := range n.folders {
		f.lastGood.store, f.lastGood.id = store, lastGoodID(handler)
		f.lastGood.load()
	}
	return n, nil
}

// Add pins the network namespace of the pod's holder, attaches it, and sets its sysctls. It returns the
// pod's addresses, the primary one first.
func (n *Network) Add(ctx context.Context, id string, holderPID int, attachment *pb.Attachment, sysctls map[string]string) ([]string, error) {
	list, err := storedList(attachment)
	if err != nil {
		return nil, err
	}
	if err := pin(id, holderPID); err != nil {
		return nil, err
	}
	if err := InNamespace(NamespacePath(id), raiseLoopback); err != nil {
		return nil, fmt.Errorf("bring up lo: %w", err)
	}
	awaitFirewall := n.checkFirewall(list)
	var ips []net.IP
	err = n.invoke(ctx, "add", id, list, attachment, &pluginRunner{}, func(cni libcni.CNI, pod *libcni.RuntimeConf) error {
		raw, err := cni.AddNetworkList(ctx, list, pod)
		if err != nil {
			return err
		}
		result, err := current.NewResultFromResult(raw)
		if err != nil {
			return err
		}
		for _, address := range podIPs(result) {
			ips = append(ips, address.IP)
		}
		if len(ips) == 0 {
			return errors.New("the plugins gave " + podInterface + " no address")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	awaitFirewall(ctx)
	return ordered(ips), setSysctls(id, sysctls)
}

func storedList(attachment *pb.Attachment) (*libcni.NetworkConfigList, error) {
	list, err := libcni.NetworkConfFromBytes(attachment.GetConfig())
	if err != nil {
		return nil, fmt.Errorf("stored CNI config: %w", err)
	}
	return list, nil
}

func (n *Network) cni(plugins *pluginRunner) *libcni.CNIConfig {
	return libcni.NewCNIConfigWithCacheDir(n.options.BinDirs, n.options.CacheDir, plugins)
}

// invoke runs an ADD or a DEL of a list, with the arguments that an attachment stores.
func (n *Network) invoke(ctx context.Context, operation, id string, list *libcni.NetworkConfigList, attachment *pb.Attachment,
	plugins *pluginRunner, run func(libcni.CNI, *libcni.RuntimeConf) error,
) error {
	var capabilities map[string]json.RawMessage
	if err := json.Unmarshal(attachment.GetCapabilities(), &capabilities); err != nil {
		return fmt.Errorf("stored CNI capabilities: %w", err)
	}
	pod := &libcni.RuntimeConf{ContainerID: id, IfName: podInterface, CapabilityArgs: map[string]any{}}
	for name, value := range capabilities {
		pod.CapabilityArgs[name] = value
	}
	for _, arg := range attachment.GetArgs() {
		pod.Args = append(pod.Args, [2]string{arg.GetName(), arg.GetValue()})
	}
	pod.Args = append(pod.Args, [2]string{sandboxIDArg, id})

	// After a reboot there is no namespace, which CNI spells as an empty path.
	plugins.namespace = lockNamespace(ctx, id)
	if plugins.namespace != nil {
		defer unlockNamespace(plugins.namespace)
		pod.NetNS = NamespacePath(id)
	}
	start := time.Now()
	err := run(n.cni(plugins), pod)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if n.options.Observe != nil {
		n.options.Observe(operation, time.Since(start), err)
	}
	if err != nil {
		return fmt.Errorf("CNI %s on network %q: %w", operation, list.Name, err)
	}
	return nil
}

func podIPs(result *current.Result) []net.IPNet {
	var ips []net.IPNet
	for _, ip := range result.IPs {
		// Older plugins don't say which interface has an address.
		if i := ip.Interface; i == nil || *i < 0 || *i >= len(result.Interfaces) || result.Interfaces[*i].Name == podInterface {
			ips = append(ips, ip.Address)
		}
	}
	return ips
}

// ordered puts IPv4 first. The kubelet reorders them on a node whose primary family is IPv6.
func ordered(ips []net.IP) []string {
	slices.SortStableFunc(ips, func(a, b net.IP) int { return len(b.To4()) - len(a.To4()) })
	var texts []string
	for _, ip := range ips {
		texts = append(texts, ip.String())
	}
	return texts
}
