package oci

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// NamespacePath is where a process's namespace can be opened.
func NamespacePath(pid int, kind specs.LinuxNamespaceType) string {
	if kind == specs.NetworkNamespace {
		kind = "net"
	}
	return fmt.Sprintf("/proc/%d/ns/%s", pid, kind)
}

// applyToSpec edits a bundle's config.json. Like all in this file, it touches nothing else.
func (e *Edits) applyToSpec(spec object) error {
	if !e.InPause { // The names belong to the pod. runc would set them again at each start.
		delete(spec, "hostname")
		delete(spec, "domainname")
	}
	return errors.Join(
		inside(spec, "process", e.applyToProcess),
		inside(spec, "linux", e.applyToLinux),
		e.applyToKernelMounts(spec),
		e.Adjustment.applyToSpec(spec),
		change(spec, "mounts", e.applyToMounts),
		e.GVisor.applyTo(spec),
	)
}

// applyToExec repeats the edits of the container's process, since Docker builds an exec from its own copy of the spec.
func (e *Edits) applyToExec(process object) error {
	return errors.Join(e.applyToProcess(process), e.Adjustment.applyToExec(process))
}

// applyToUpdate does the same for its limits.
func (e *Edits) applyToUpdate(resources object) error {
	return errors.Join(e.applyToResources(resources), e.Adjustment.applyToUpdate(resources))
}

func (e *Edits) applyToLinux(linux object) error {
	err := inside(linux, "sysctl", func(sysctls object) error {
		delete(sysctls, Guard)
		return nil
	})
	if !e.InPause { // The others are Docker's defaults, which would overwrite the pod's own values.
		delete(linux, "sysctl")
	}
	err = errors.Join(err, change(linux, "namespaces", func(list *[]specs.LinuxNamespace) error {
		*list = slices.DeleteFunc(*list, func(n specs.LinuxNamespace) bool {
			// Docker 20.10 names the node's network by a path, which a process in a user namespace may not join.
			return slices.Contains(e.Join, n.Type) || n.Type == specs.NetworkNamespace && e.Users != nil
		})
		for _, kind := range e.Join {
			*list = append(*list, specs.LinuxNamespace{Type: kind, Path: NamespacePath(e.HolderPID, kind)})
		}
		return nil
	}))
	if e.Users != nil {
		err = errors.Join(err,
			set(linux, "uidMappings", []specs.LinuxIDMapping{e.Users.UIDs}),
			set(linux, "gidMappings", []specs.LinuxIDMapping{e.Users.GIDs}))
	}
	if e.BlockIO != nil {
		err = errors.Join(err, inside(linux, "resources", func(resources object) error { return set(resources, "blockIO", e.BlockIO) }))
	}
	if e.DeviceOwner != nil {
		err = errors.Join(err, change(linux, "devices", e.DeviceOwner.applyTo))
	}
	return errors.Join(err, inside(linux, "resources", e.applyToResources))
}

func (o *DeviceOwner) applyTo(devices *[]specs.LinuxDevice) error {
	for i, device := range *devices {
		if !slices.ContainsFunc(o.Paths, func(path string) bool { return strings.HasPrefix(device.Path+"/", path+"/") }) {
			continue
		}
		if o.UID != 0 {
			(*devices)[i].UID = &o.UID
		}
		if o.GID != 0 {
			(*devices)[i].GID = &o.GID
		}
	}
	return nil
}

func (e *Edits) applyToProcess(process object) error {
	if len(e.Ambient) == 0 {
		return nil
	}
	return change(process, "capabilities", func(c *specs.LinuxCapabilities) error {
		// The kernel allows an ambient capability only if it is in the other sets too.
		for _, names := range []*[]string{&c.Bounding, &c.Effective, &c.Permitted, &c.Inheritable, &c.Ambient} {
			*names = slices.Compact(slices.Sorted(slices.Values(slices.Concat(*names, e.Ambient))))
		}
		return nil
	})
}

func (e *Edits) applyToResources(resources object) error {
	var errs []error
	if len(e.Limits.Unified) > 0 {
		errs = append(errs, set(resources, "unified", e.Limits.Unified))
	}
	if len(e.Limits.Hugepages) > 0 {
		errs = append(errs, set(resources, "hugepageLimits", e.Limits.Hugepages))
	}
	if e.Limits.Memory > 0 {
		errs = append(errs, inside(resources, "memory", func(memory object) error {
			if e.Limits.Swap > 0 {
				errs = append(errs, set(memory, "swap", e.Limits.Swap))
			}
			return set(memory, "limit", e.Limits.Memory)
		}))
	}
	return errors.Join(errs...)
}

func (e *Edits) applyToMounts(mounts *[]object) error {
	unmet := maps.Clone(e.Mounts)
	for _, m := range *mounts {
		target := m.text("destination")
		delete(unmet, target)
		if added := e.Mounts[target].Options; len(added) > 0 {
			err := change(m, "options", func(options *[]string) error {
				*options = append(*options, added...)
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	if len(unmet) > 0 {
		return fmt.Errorf("the spec from Docker has no mount at %q", slices.Sorted(maps.Keys(unmet)))
	}
	return nil
}
