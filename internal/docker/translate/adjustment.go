package translate

import (
	"maps"
	"reflect"
	"slices"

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

	// The rest is for a container that gets no edits.
	CDIDevices  []string
	HostDevices map[string]string // The node's path for each of Spec's devices that it has.
}

// NewAdjustment returns one that changes nothing yet. Its Spec has the user, to whom CDI gives a device's nodes.
// These two ids are left out when the edits are applied.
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

// AdjustEdits adds an adjustment, but for its limits, after those that the edits already have.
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
