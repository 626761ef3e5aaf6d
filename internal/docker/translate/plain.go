package translate

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/docker/docker/api/types/container"
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

// Where nothing can edit a container's OCI spec, Docker is asked for as much of the edits as its API can say.
// The rest is refused here, and for NRI plugins in plain_adjustment.go.

// needsMonitor ends the message of such a refusal.
const needsMonitor = "it needs a pod with a monitor; see dockshim doctor"

// NeedsMonitor refuses what a pod without a monitor can't have.
func NeedsMonitor(what string) error { return unsupported(what, needsMonitor) }

// WithoutEdits takes over a spec from ContainerSpec, and returns one that has no Edits and needs none.
func WithoutEdits(spec Spec, node Features) (Spec, error) {
	// Each step takes what it has dealt with out of rest.
	rest := *spec.Edits
	err := cmp.Or(
		mountsWithoutEdits(spec, rest.Mounts, node),
		refuseSmallMemory("linux.resources", rest.Limits),
		requestCDIDevices(spec.Host, "CDI_devices", rest.CDIDevices, node),
	)
	refuse := func(asked bool, what string) {
		if asked {
			err = cmp.Or(err, NeedsMonitor(what))
		}
	}
	refuse(len(rest.Ambient) > 0, securityField+".capabilities.add_ambient_capabilities")
	refuse(rest.BlockIO != nil, "a block I/O class")
	refuse(rest.DeviceOwner != nil, "--device-ownership-from-security-context")
	refuse(rest.CgroupWritable, "--cgroup-writable")
	rest.Mounts, rest.CDIDevices, rest.Ambient = nil, nil, nil
	refuse(!reflect.ValueOf(rest).IsZero(), "config") // This knows no field, so it can't overlook a new one.
	spec.Edits = nil
	return spec, err
}

func mountsWithoutEdits(spec Spec, edits map[string]oci.Mount, node Features) error {
	for i, m := range slices.Backward(spec.Record.GetMounts()) { // Of two on one path, the edits are for the later.
		field, edit := fmt.Sprintf("mounts[%d]", i), edits[inContainer(m.GetContainerPath())]
		switch {
		case len(edit.Layers) > 0:
			return errNoImageVolumes(field)
		case slices.ContainsFunc(edit.Options, func(option string) bool { return option != "rw" && option != recursiveReadOnly }):
			return NeedsMonitor(field + ".mount_options")
		case edit.IDMap != "":
			return NeedsMonitor(field + ".uidMappings")
		}
	}
	if !node.RecursiveReadOnly {
		return RefuseRecursiveReadOnly(spec.Record.GetMounts())
	}
	for _, made := range spec.Host.Mounts {
		if slices.Contains(edits[made.Target].Options, recursiveReadOnly) {
			made.BindOptions.ReadOnlyForceRecursive, made.BindOptions.ReadOnlyNonRecursive = true, false
		}
	}
	return nil
}

func refuseSmallMemory(field string, small oci.Limits) error {
	if small.Memory > 0 {
		return invalid(field+".memory_limit_in_bytes", "%d is below Docker's minimum of 6 MiB, so %s", small.Memory, needsMonitor)
	}
	return nil
}

// requestCDIDevices has Docker inject devices.
func requestCDIDevices(host *container.HostConfig, field string, names []string, node Features) error {
	if len(names) == 0 {
		return nil
	}
	if !node.CDI {
		return unsupported(field, fmt.Sprintf("%q need a pod with a monitor (see dockshim doctor), or else Docker 25 or later with CDI on. "+
			`Set "features": {"cdi": true} in daemon.json and restart Docker; a reload is not enough`, names))
	}
	host.DeviceRequests = append(slices.Clip(host.DeviceRequests), container.DeviceRequest{Driver: "cdi", DeviceIDs: names})
	return nil
}

// UpdateWithoutEdits is WithoutEdits for an update.
func UpdateWithoutEdits(limits Limits, node Features) (container.Resources, error) {
	update, small, err := UpdateSpec(limits.Resources, node)
	otherErr := addOtherLimits(&update, limits.Other)
	return update, cmp.Or(err, refuseSmallMemory("linux", small), otherErr)
}

func addOtherLimits(update *container.Resources, other *specs.LinuxResources) error {
	if other == nil {
		return nil
	}
	rest := *other
	if rest.Pids != nil {
		update.PidsLimit, rest.Pids = rest.Pids.Limit, nil
	}
	if rest.Memory != nil && rest.Memory.Reservation != nil {
		update.MemoryReservation, rest.Memory = *rest.Memory.Reservation, new(*rest.Memory)
		rest.Memory.Reservation = nil
	}
	return refuseRest(&specs.Spec{Linux: &specs.Linux{Resources: &rest}})
}
