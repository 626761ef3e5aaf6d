package translate

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
	pb "github.com/dockshim/dockshim/proto"
)

// Adjustment is what NRI plugins or CDI devices change in a new container.
type Adjustment struct {
	Limits Limits
	// Spec holds only what is added or replaced. It is nil if nothing but Limits changes.
	Spec    *specs.Spec
	Removed oci.Removed
	// DeviceMounts are the mounts that CDI devices put in Spec.
	DeviceMounts []specs.Mount

	// The rest is for a container without the wrapper.
	CDIDevices  []string
	HostDevices map[string]string // The node's path for each of Spec's devices that it has.
	Shown       *ProcessDetails   // What the plugins saw.
}

// NewAdjustment returns one that changes nothing yet. Its Spec has the user, to whom CDI gives a device's nodes.
// The wrapper leaves these two ids out.
func NewAdjustment(user *runtimeapi.LinuxContainerUser) Adjustment {
	process := &specs.Process{User: specs.User{UID: uint32(user.GetUid()), GID: uint32(user.GetGid())}}
	return Adjustment{Spec: &specs.Spec{Process: process, Linux: &specs.Linux{}}}
}

// ChangesOnlyLimits reports whether Spec and all that goes with it are empty.
func (a Adjustment) ChangesOnlyLimits() bool {
	return reflect.ValueOf(a.Removed).IsZero() && len(a.CDIDevices) == 0 && refuseRest(a.Spec) == nil
}

// Limits are a change to a container's resources.
type Limits struct {
	Resources *runtimeapi.LinuxContainerResources
	// Other holds those that CRI has no field for, and so no status shows. It is nil if there are none.
	Other *specs.LinuxResources
}

// AdjustEdits has the wrapper make an adjustment, but for its limits, after those that it already has.
func AdjustEdits(edits oci.Edits, a Adjustment) (_ *oci.Edits, err error) {
	if a.Spec == nil {
		return &edits, nil
	}
	// What the request said of a mount doesn't hold for another in its place.
	replaced := replacedMounts(a)
	edits.Mounts = maps.Clone(edits.Mounts)
	maps.DeleteFunc(edits.Mounts, func(target string, _ oci.Mount) bool { return slices.Contains(replaced, target) })
	for _, m := range a.Spec.Mounts {
		// In a user namespace, a device's files keep their owners, as on containerd.
		isDevices := slices.ContainsFunc(a.DeviceMounts, func(d specs.Mount) bool { return reflect.DeepEqual(d, m) })
		if edits.Users != nil && isDevices && isPlainBind(m) {
			edits.Mounts[m.Destination] = oci.Mount{IDMap: oci.MapIfPossible}
		}
	}
	if edits.Adjustment, err = edits.Adjustment.Without(a.Removed); err != nil {
		return nil, err
	}
	edits.Adjustment, err = edits.Adjustment.With(a.Spec)
	return &edits, err
}

// isPlainBind is false for a bind that asks the runtime to id-map it.
func isPlainBind(m specs.Mount) bool {
	has := func(option string) bool { return slices.Contains(m.Options, option) }
	return (m.Type == "bind" || has("bind") || has("rbind")) && !has("idmap") && !has("ridmap")
}

// NamePodToHooks adds the annotations that tell an OCI hook which pod it runs for, if the edits add any hook.
// What a plugin has set or removed stays so.
func NamePodToHooks(edits oci.Edits, c *Object, pod *pb.Sandbox) (*oci.Edits, error) {
	if edits.Adjustment.Patch["hooks"] == nil {
		return &edits, nil
	}
	adjusted, err := edits.Adjustment.Adjusted(&specs.Spec{Annotations: runtimeAnnotations(c, pod)})
	if err != nil {
		return nil, err
	}
	edits.Adjustment, err = edits.Adjustment.With(&specs.Spec{Annotations: adjusted.Annotations})
	return &edits, err
}

func replacedMounts(a Adjustment) []string {
	targets := slices.Clone(a.Removed.Mounts)
	for _, m := range a.Spec.Mounts {
		targets = append(targets, m.Destination)
	}
	return targets
}

// AdjustDocker is AdjustEdits for a container without the wrapper. It returns the container that Docker must
// make instead, or names the part of the adjustment that Docker's API can't express.
func AdjustDocker(old Spec, a Adjustment, node Features) (Spec, error) {
	config, host := *old.Config, *old.Host
	// Each step takes what it has expressed out of rest.
	process, linux, rest := *a.Spec.Process, *a.Spec.Linux, *a.Spec
	rest.Process, rest.Linux = &process, &linux
	adjustProcess(&config, &host, &process, a.Removed)
	adjustMounts(&host, &rest, replacedMounts(a), node)
	adjustDevices(&host, &linux, a)

	if node.Annotations {
		host.Annotations, rest.Annotations = laidOver(host.Annotations, rest.Annotations, a.Removed.Annotations), nil
	}
	host.Sysctls, linux.Sysctl = laidOver(host.Sysctls, linux.Sysctl, nil), nil
	if err := requestCDIDevices(&host, "an NRI plugin's adjustment of CDI_devices", a.CDIDevices, node); err != nil {
		return old, err
	}

	var err error
	switch {
	case len(a.Removed.Namespaces) > 0:
		err = inexpressible("linux.namespaces")
	case !hasAll(old.Host.Mounts, a.Removed.Mounts, func(m mount.Mount) string { return m.Target }):
		err = inexpressible("mounts")
	case !hasAll(old.Host.Devices, a.Removed.Devices, func(d container.DeviceMapping) string { return d.PathInContainer }):
		err = inexpressible("linux.devices")
	default:
		err = refuseRest(&rest)
	}
	return Spec{Name: old.Name, Config: &config, Host: &host}, err
}

func adjustProcess(config *container.Config, host *container.HostConfig, process *specs.Process, removed oci.Removed) {
	if len(process.Args) > 0 {
		config.Entrypoint, config.Cmd = process.Args, nil
	}
	config.Env = slices.DeleteFunc(slices.Clone(config.Env), func(old string) bool {
		name, _, _ := strings.Cut(old, "=")
		return slices.Contains(removed.Env, name) || slices.ContainsFunc(process.Env, func(set string) bool { return strings.HasPrefix(set, name+"=") })
	})
	config.Env = slices.Concat(config.Env, removed.Env, process.Env) // To Docker, a name without a value unsets the variable.
	for _, limit := range process.Rlimits {
		name := strings.ToLower(strings.TrimPrefix(limit.Type, "RLIMIT_"))
		host.Ulimits = append(slices.Clip(host.Ulimits), &container.Ulimit{Name: name, Soft: int64(limit.Soft), Hard: int64(limit.Hard)})
	}
	if process.OOMScoreAdj != nil {
		host.OomScoreAdj = *process.OOMScoreAdj
	}
	process.Args, process.Env, process.Rlimits, process.OOMScoreAdj = nil, nil, nil, nil
}

func adjustMounts(host *container.HostConfig, rest *specs.Spec, replaced []string, node Features) {
	host.Mounts = slices.DeleteFunc(slices.Clone(host.Mounts), func(m mount.Mount) bool { return slices.Contains(replaced, m.Target) })
	rest.Mounts = slices.DeleteFunc(slices.Clone(rest.Mounts), func(m specs.Mount) bool {
		if m.Type == "tmpfs" { // Docker adds the opposites of these three unless told.
			options := strings.Join(slices.Concat([]string{"exec", "suid", "dev"}, m.Options), ",")
			host.Tmpfs = laidOver(host.Tmpfs, map[string]string{m.Destination: options}, nil)
			return true
		}
		made, isBind := bindMount(m, node)
		if isBind {
			host.Mounts = append(host.Mounts, made)
		}
		return isBind
	})
	rest.Linux.RootfsPropagation = "" // Docker works it out from the mounts.
}

// bindMount reports whether the mount is a bind whose options Docker has.
func bindMount(m specs.Mount, node Features) (made mount.Mount, isBind bool) {
	made = mount.Mount{Type: mount.TypeBind, Source: m.Source, Target: m.Destination, BindOptions: &mount.BindOptions{}}
	for _, option := range m.Options {
		switch option {
		case "bind", "rbind":
			isBind, made.BindOptions.NonRecursive = true, option == "bind"
		case "ro", "rw":
			made.ReadOnly = option == "ro"
		case "rslave", "rshared":
			made.BindOptions.Propagation = mount.Propagation(option)
		case "rprivate": // It is Docker's default.
		default:
			return made, false
		}
	}
	made.BindOptions.ReadOnlyNonRecursive = node.ReadOnlyModes && made.ReadOnly
	return made, isBind || m.Type == "bind"
}

func adjustDevices(host *container.HostConfig, linux *specs.Linux, a Adjustment) {
	host.Devices = slices.DeleteFunc(slices.Clone(host.Devices), func(d container.DeviceMapping) bool {
		return slices.Contains(a.Removed.Devices, d.PathInContainer) || a.HostDevices[d.PathInContainer] != ""
	})
	var rules []specs.LinuxDeviceCgroup
	if linux.Resources != nil {
		rules, linux.Resources = slices.Clone(linux.Resources.Devices), new(*linux.Resources)
	}
	linux.Devices = slices.DeleteFunc(slices.Clone(linux.Devices), func(d specs.LinuxDevice) bool {
		at := slices.IndexFunc(rules, func(r specs.LinuxDeviceCgroup) bool {
			return r.Allow && r.Type == d.Type && r.Major != nil && *r.Major == d.Major && r.Minor != nil && *r.Minor == d.Minor
		})
		if at < 0 || a.HostDevices[d.Path] == "" {
			return false
		}
		host.Devices = append(host.Devices, container.DeviceMapping{PathOnHost: a.HostDevices[d.Path], PathInContainer: d.Path, CgroupPermissions: rules[at].Access})
		rules = slices.Delete(rules, at, at+1)
		return true
	})
	if linux.Resources != nil {
		linux.Resources.Devices = rules
	}
}

// AddOtherLimits adds Limits.Other to an update of a container without the wrapper.
func AddOtherLimits(update *container.Resources, other *specs.LinuxResources) error {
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

// refuseRest names a field that is set in a sparse spec, if there is one. It knows no field, so it can't overlook a new one.
func refuseRest(rest *specs.Spec) error {
	adjustment, err := oci.Adjustment{}.With(rest)
	if field := firstSet(adjustment.Patch); err == nil && field != "" {
		return inexpressible(field)
	}
	return err
}

func firstSet(fields map[string]json.RawMessage) string {
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		var inner map[string]json.RawMessage
		if json.Unmarshal(fields[key], &inner) != nil {
			return key
		} else if field := firstSet(inner); field != "" {
			return key + "." + field
		}
	}
	return ""
}

func inexpressible(field string) error {
	return NeedsWrapper("an NRI plugin's adjustment of " + field)
}

func hasAll[T any](items []T, names []string, name func(T) string) bool {
	return !slices.ContainsFunc(names, func(wanted string) bool {
		return !slices.ContainsFunc(items, func(item T) bool { return name(item) == wanted })
	})
}

// laidOver returns a new map.
func laidOver(old, added map[string]string, removed []string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, old)
	maps.DeleteFunc(merged, func(key, _ string) bool { return slices.Contains(removed, key) })
	maps.Copy(merged, added)
	return merged
}
