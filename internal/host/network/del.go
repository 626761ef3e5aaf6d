package network

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"k8s.io/klog/v2"

	pb "github.com/dockshim/dockshim/proto"
)

// Del frees what Add took, and unpins the namespace.
//
// While the pod's network is the node's, or a config names a plugin that the pod lacks, a failed DEL is an error,
// and the kubelet will retry. Once that network is replaced or uninstalled no retry can help, so the failure is only logged.
func (n *Network) Del(ctx context.Context, id string, attachment *pb.Attachment) error {
	stored, err := storedList(attachment)
	if err != nil {
		return err
	}
	n.restoreAddresses(id, stored)
	del := func(list *libcni.NetworkConfigList, plugins *pluginRunner) error {
		return n.invoke(ctx, "del", id, list, attachment, plugins, func(cni libcni.CNI, pod *libcni.RuntimeConf) error {
			return cni.DelNetworkList(ctx, list, pod)
		})
	}
	f := n.folderOf(attachment.GetHandler())
	switch now, awaited := f.status().list, f.awaitedPlugin(stored); {
	case awaited != nil:
		if err = del(stored, &pluginRunner{}); err != nil {
			err = fmt.Errorf("%w; %w", err, awaited)
		}
	case now != nil && now.Name != stored.Name || f.plugins.findPlugins(stored) != nil:
		old := &pluginRunner{forgiving: true}
		err = del(stored, old)
		if old.forgiven != nil {
			klog.ErrorS(old.forgiven, "CNI DEL failed on a network that is no longer installed; stopping the pod anyway", "id", id, "network", stored.Name)
			if now != nil {
				err = del(now, &pluginRunner{forgiving: true}) // It may share host ports or an IPAM with the old one.
			}
		}
	default:
		// A config that fails ADD often fails DEL too. Once it is fixed, the pod must be able to go.
		if err = del(stored, &pluginRunner{}); err != nil && ctx.Err() == nil && now != nil && !bytes.Equal(now.Bytes, stored.Bytes) {
			klog.ErrorS(err, "CNI DEL failed with the config that added the pod; trying today's", "id", id)
			err = del(now, &pluginRunner{})
		}
	}
	if err != nil {
		return err
	}
	return Unpin(id)
}

// awaitedPlugin says why a missing plugin of a pod's network is expected back, as it is during an upgrade.
// It returns nil if none is.
func (f *folder) awaitedPlugin(stored *libcni.NetworkConfigList) error {
	missing := f.plugins.missing(programs(stored))
	if len(missing) == 0 {
		return nil
	}
	files, err := f.networkFiles()
	if err != nil {
		return err
	}
	for i, file := range files {
		list, err := readConfig(file)
		if i == 0 && errors.As(err, new(unfinishedError)) {
			return fmt.Errorf("%s may need the missing plugin %q: finish or remove that file", file, missing[0])
		} else if err != nil {
			continue
		}
		for _, plugin := range missing {
			if slices.Contains(programs(list), plugin) {
				return fmt.Errorf("%s names the missing plugin %q: put that back, or remove the file if its network is gone for good", file, plugin)
			}
		}
	}
	return nil
}

// programs are a list's plugins, and the IPAM plugins that those run.
func programs(list *libcni.NetworkConfigList) []string {
	names := ipamTypes(list)
	for _, plugin := range list.Plugins {
		names = append(names, plugin.Network.Type)
	}
	return names
}
