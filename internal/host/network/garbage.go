package network

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"
)

// garbageTimeout bounds the DEL of one attachment.
const garbageTimeout = time.Minute

// CollectGarbage sends a DEL for each attachment that dockshim made, and that has neither its namespace nor a sandbox
// among those that inUse lists. It runs once for each config, and one goroutine at a time may call it.
//
// It never sends CNI's GC. That frees all but what the caller lists, and we cannot list what other runtimes have on the network.
func (n *Network) CollectGarbage(ctx context.Context, inUse func() []string) (errs error) {
	list := n.Status().list
	if list == nil || bytes.Equal(list.Bytes, n.collected) {
		return nil
	}
	n.collected = list.Bytes
	// The cache is read first, as a sandbox is listed from before its entry is made.
	entries, errs := n.cni(&pluginRunner{}).GetCachedAttachments("")
	live := append(inUse(), Pinned()...)
	for _, entry := range entries {
		id := entry.ContainerID
		attachment := attachmentOf(entry)
		if attachment == nil || entry.NetNS != NamespacePath(id) || slices.Contains(live, id) {
			continue
		}
		klog.InfoS("Freeing the address of a sandbox that is gone", "id", id, "network", entry.Network)
		bounded, cancel := context.WithTimeout(ctx, garbageTimeout)
		errs = errors.Join(errs, n.Del(bounded, id, attachment))
		cancel()
	}
	return errs
}
