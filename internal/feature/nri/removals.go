package nri

import (
	"maps"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

// restoreRemovals adds those that NRI's library leaves out of the plugins' joint adjustment: of a variable or a device
// that nothing replaces. The library does take them out of the container that it shows to each plugin in turn.
func restoreRemovals(a *api.ContainerAdjustment, before, after *api.Container) {
	for _, name := range lost(before.GetEnv(), after.GetEnv(), variableName) {
		a.RemoveEnv(name)
	}
	for _, path := range lost(before.GetLinux().GetDevices(), after.GetLinux().GetDevices(), (*api.LinuxDevice).GetPath) {
		a.RemoveDevice(path)
	}
}

func variableName(variable string) string {
	name, _, _ := strings.Cut(variable, "=")
	return name
}

// lost names the items that only the first list has.
func lost[T any](before, after []T, nameOf func(T) string) (names []string) {
	kept := map[string]bool{}
	for _, item := range after {
		kept[nameOf(item)] = true
	}
	for _, item := range before {
		if !kept[nameOf(item)] {
			names = append(names, nameOf(item))
		}
	}
	return names
}

// takeRemovals moves them out of an adjustment, since an empty spec would show no trace of them.
func takeRemovals(a *api.ContainerAdjustment) (removed oci.Removed) {
	a.Env = takeMarked(a.GetEnv(), &removed.Env)
	a.Mounts = takeMarked(a.GetMounts(), &removed.Mounts)
	a.Linux.Devices = takeMarked(a.GetLinux().GetDevices(), &removed.Devices)
	a.Linux.Namespaces = takeMarked(a.GetLinux().GetNamespaces(), &removed.Namespaces)
	removed.Annotations = takeMarkedKeys(a.GetAnnotations())
	removed.NetDevices = takeMarkedKeys(a.GetLinux().GetNetDevices())
	// A class, even an empty one, replaces all that a CDI device has set.
	removed.RDT = a.GetLinux().GetRdt().GetRemove() || a.GetLinux().GetResources().GetRdtClass() != nil
	removed.BlockIO = a.GetLinux().GetResources().GetBlockioClass() != nil // The same goes for the class in an annotation.
	takeMarkedKeys(a.GetLinux().GetSysctl())                               // A container has none of its own: they are its pod's.
	return removed
}

func takeMarked[T interface{ IsMarkedForRemoval() (string, bool) }](items []T, names *[]string) []T {
	return slices.DeleteFunc(items, func(item T) bool {
		name, marked := item.IsMarkedForRemoval()
		if marked {
			*names = append(*names, name)
		}
		return marked
	})
}

func takeMarkedKeys[T any](items map[string]T) (names []string) {
	for _, key := range slices.Sorted(maps.Keys(items)) {
		if name, marked := api.IsMarkedForRemoval(key); marked {
			names = append(names, name)
			delete(items, key)
		}
	}
	return names
}
