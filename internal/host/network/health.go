package network

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"
)

// The two calls of CNI 1.1 that concern the whole network, and no one pod.

const (
	// statusTimeout is short because the kubelet waits for the answer, and asks again in five seconds.
	statusTimeout = 2 * time.Second
	// gcTimeout bounds how long pods wait for a GC.
	gcTimeout = 10 * time.Second
)

// Health is Status, but not ready while a plugin answers STATUS with an error.
func (n *Network) Health(ctx context.Context) Status {
	status := n.Status()
	if !status.Ready() {
		return status
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	if err := n.cni(&pluginRunner{}).GetStatusNetworkList(ctx, status.list); err != nil {
		return Status{Problem: fmt.Errorf("%s: a plugin says that network %q is not ready: %w", status.File, status.Name, err)}
	}
	return status
}

// CollectGarbage lets plugins free what belongs to none of the sandboxes that inUse lists. It runs
// once for each config, and again after a DEL that was given up.
func (n *Network) CollectGarbage(ctx context.Context, inUse func() []string) error {
	list := n.Status().list
	if list == nil {
		return nil
	}
	// For an older network libcni would still send DELs of its own, which nobody has asked for.
	if hasGC, _ := version.GreaterThanOrEqualTo(list.CNIVersion, "1.1.0"); !hasGC {
		return nil
	}
	// CNI forbids a GC during an ADD or a DEL. The next call will try again.
	if !n.changing.TryLock() {
		return nil
	}
	defer n.changing.Unlock()
	if last := n.collected.Swap(list); last != nil && bytes.Equal(last.Bytes, list.Bytes) {
		return nil
	}
	args := &libcni.GCArgs{ValidAttachments: []types.GCAttachment{}}
	for _, id := range inUse() {
		args.ValidAttachments = append(args.ValidAttachments, types.GCAttachment{ContainerID: id, IfName: podInterface})
	}
	ctx, cancel := context.WithTimeout(ctx, gcTimeout)
	defer cancel()
	if err := n.cni(&pluginRunner{}).GCNetworkList(ctx, list, args); err != nil {
		return fmt.Errorf("CNI GC on network %q: %w", list.Name, err)
	}
	return nil
}
