package translate

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

// AdjustDocker is AdjustEdits for a container that gets no edits. It returns the container that Docker must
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
	return Spec{Name: old.Name, Config: &config, Host: &host, Record: old.Record}, err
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
	return NeedsMonitor("an NRI plugin's adjustment of " + field)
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
