package oci

import (
	"encoding/json"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// Adjustment is what CDI devices, and then NRI plugins, change in a container. It outranks Docker's spec and the other edits.
type Adjustment struct {
	// Removed is taken out first.
	Removed Removed `json:"removed,omitzero"`
	// Patch is an OCI spec that holds only what is added or replaced.
	Patch object `json:"patch,omitempty"`
}

// Removed names parts of a spec: mounts and devices by their path in the container, and namespaces by their type.
type Removed struct {
	Env         []string `json:"env,omitempty"`
	Annotations []string `json:"annotations,omitempty"`
	Mounts      []string `json:"mounts,omitempty"`
	Devices     []string `json:"devices,omitempty"`
	Namespaces  []string `json:"namespaces,omitempty"`
	NetDevices  []string `json:"netDevices,omitempty"`
	RDT         bool     `json:"rdt,omitempty"`
	BlockIO     bool     `json:"blockIO,omitempty"`
}

// A patch is laid over a spec field by field, and its lists are appended. These are the exceptions, by their place in a spec.
var (
	// replacedWhole are the fields that make no sense as a mixture.
	replacedWhole = []string{"process.args", "process.scheduler", "process.ioPriority", "linux.seccomp", "linux.memoryPolicy"}
	// namedBy gives the field that names each item of a list. An item replaces its namesake.
	namedBy = map[string]string{
		"process.env": "", "process.user.additionalGids": "", "process.rlimits": "type", "mounts": "destination",
		"linux.devices": "path", "linux.namespaces": "type", "linux.resources.hugepageLimits": "pageSize",
	}
)

// With returns a copy that also has what is set in a sparse spec.
func (a Adjustment) With(sparse *specs.Spec) (Adjustment, error) {
	var added object
	if err := convert(sparse, &added); err != nil {
		return a, err
	}
	// JSON has these fields even when they are not set.
	delete(added, "ociVersion")
	err := inside(added, "process", func(process object) error {
		delete(process, "cwd")
		return inside(process, "user", func(user object) error {
			delete(user, "uid")
			delete(user, "gid")
			return nil
		})
	})
	patch := object{}
	maps.Copy(patch, a.Patch)
	a.Patch = patch
	return a, errors.Join(err, layOver(a.Patch, added, ""))
}

// Without returns a copy that also removes these parts, even if it had added them.
func (a Adjustment) Without(r Removed) (Adjustment, error) {
	old, patch := a.Removed, object{}
	maps.Copy(patch, a.Patch)
	a.Patch, a.Removed = patch, Removed{
		Env: slices.Concat(old.Env, r.Env), Annotations: slices.Concat(old.Annotations, r.Annotations),
		Mounts: slices.Concat(old.Mounts, r.Mounts), Devices: slices.Concat(old.Devices, r.Devices),
		Namespaces: slices.Concat(old.Namespaces, r.Namespaces), NetDevices: slices.Concat(old.NetDevices, r.NetDevices),
		RDT: old.RDT || r.RDT, BlockIO: old.BlockIO || r.BlockIO,
	}
	return a, r.takeFrom(patch)
}

// Adjusted returns a copy of a spec with the adjustment made.
func (a Adjustment) Adjusted(spec *specs.Spec) (adjusted *specs.Spec, err error) {
	var untyped object
	if err := convert(spec, &untyped); err != nil {
		return nil, err
	} else if err := a.applyToSpec(untyped); err != nil {
		return nil, err
	}
	err = convert(untyped, &adjusted)
	return adjusted, err
}

func (a Adjustment) applyToSpec(spec object) error {
	if a.Patch == nil {
		return nil
	}
	err := errors.Join(a.Removed.takeFrom(spec), layOver(spec, a.Patch, ""))
	// A mount must come after those that it lies in, or they would hide it.
	return errors.Join(err, change(spec, "mounts", func(mounts *[]object) error {
		depth := func(m object) int { return strings.Count(filepath.Clean(m.text("destination")), "/") }
		slices.SortStableFunc(*mounts, func(a, b object) int { return depth(a) - depth(b) })
		return nil
	}))
}

func (r Removed) takeFrom(spec object) error {
	return errors.Join(
		inside(spec, "process", func(process object) error { return drop(process, "process.env", r.Env) }),
		inside(spec, "linux", func(linux object) error {
			if r.RDT {
				delete(linux, "intelRdt")
			}
			return errors.Join(r.takeBlockIO(linux),
				drop(linux, "linux.devices", r.Devices), drop(linux, "linux.namespaces", r.Namespaces), dropKeys(linux, "netDevices", r.NetDevices))
		}),
		dropKeys(spec, "annotations", r.Annotations),
		drop(spec, "mounts", r.Mounts),
	)
}

func (r Removed) takeBlockIO(linux object) error {
	if !r.BlockIO {
		return nil
	}
	return dropKeys(linux, "resources", []string{"blockIO"})
}

// applyToExec keeps the exec's own command.
func (a Adjustment) applyToExec(process object) error {
	patch, err := a.Patch.child("process")
	delete(patch, "args")
	return errors.Join(err, drop(process, "process.env", a.Removed.Env), layOver(process, patch, "process."))
}

// applyToUpdate repeats the limits that Docker knows nothing of. An update leaves the rules for devices as they are.
func (a Adjustment) applyToUpdate(resources object) error {
	linux, err := a.Patch.child("linux")
	patch, patchErr := linux.child("resources")
	delete(patch, "devices")
	return errors.Join(err, patchErr, layOver(resources, patch, "linux.resources."))
}

// layOver lays a patch over an object, whose fields have their places under the prefix.
func layOver(o, patch object, prefix string) (err error) {
	for key, value := range patch {
		switch place := prefix + key; {
		case o[key] == nil || slices.Contains(replacedWhole, place):
			o[key] = value
		case place == "linux.rootfsPropagation" && isShared(o.text(key)):
			// A shared root serves a slave mount too, and a bidirectional volume needs it.
		case value[0] == '{':
			inner, innerErr := patch.child(key)
			err = errors.Join(err, innerErr, inside(o, key, func(o object) error { return layOver(o, inner, place+".") }))
		case value[0] == '[':
			err = errors.Join(err, change(o, key, func(list *[]json.RawMessage) error { return addItems(list, value, place) }))
		default:
			o[key] = value
		}
	}
	return err
}

func isShared(propagation string) bool { return propagation == "shared" || propagation == "rshared" }

func addItems(list *[]json.RawMessage, patch json.RawMessage, place string) error {
	var items []json.RawMessage
	err := json.Unmarshal(patch, &items)
	_, named := namedBy[place]
	for _, item := range items {
		name := nameOf(item, place)
		if at := slices.IndexFunc(*list, func(old json.RawMessage) bool { return named && nameOf(old, place) == name }); at >= 0 {
			(*list)[at] = item
		} else {
			*list = append(*list, item)
		}
	}
	return err
}

// drop removes items by name from a list, which is the field of o at that place.
func drop(o object, place string, names []string) error {
	key := place[strings.LastIndex(place, ".")+1:]
	if len(names) == 0 || o[key] == nil {
		return nil
	}
	return change(o, key, func(list *[]json.RawMessage) error {
		*list = slices.DeleteFunc(*list, func(item json.RawMessage) bool { return slices.Contains(names, nameOf(item, place)) })
		return nil
	})
}

// dropKeys removes entries from the map that is a field of o. A map that is left empty goes too.
func dropKeys(o object, key string, names []string) error {
	entries, err := o.child(key)
	if err != nil || len(names) == 0 {
		return err
	}
	maps.DeleteFunc(entries, func(name string, _ json.RawMessage) bool { return slices.Contains(names, name) })
	if len(entries) == 0 {
		delete(o, key)
		return nil
	}
	return set(o, key, entries)
}

// nameOf takes an object, a variable as NAME=value, or a number.
func nameOf(item json.RawMessage, place string) string {
	if fields := (object{}); json.Unmarshal(item, &fields) == nil {
		return fields.text(namedBy[place])
	}
	var variable string
	if json.Unmarshal(item, &variable) != nil {
		return string(item)
	}
	name, _, _ := strings.Cut(variable, "=")
	return name
}
