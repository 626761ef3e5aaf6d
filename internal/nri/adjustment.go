package nri

import (
	"cmp"
	"maps"
	"slices"

	"github.com/containerd/nri/pkg/api"
	nrigenerate "github.com/containerd/nri/pkg/runtime-tools/generate"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/opencontainers/runtime-tools/generate"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/hook"
	"github.com/dockshim/dockshim/internal/translate"
)

// translateAdjustment has NRI's library make an adjustment to an empty spec, which then holds just what is new.
func (h *Host) translateAdjustment(wanted *api.ContainerAdjustment, c *translate.Object) (a translate.Adjustment, err error) {
	resources := wanted.GetLinux().GetResources()
	if a.Limits, err = splitResources(resources); err != nil || wanted == nil {
		return a, err
	}
	if quota := resources.GetCpu().GetQuota(); quota != nil && quota.GetValue() == 0 { // In a spec that means no quota.
		a.Limits.Resources = translate.MergeResources(a.Limits.Resources, &runtimeapi.LinuxContainerResources{CpuQuota: -1})
	}
	rest := proto.CloneOf(wanted)
	rest.Linux = cmp.Or(rest.GetLinux(), &api.LinuxContainerAdjustment{})
	rest.Linux.Resources = &api.LinuxResources{Devices: resources.GetDevices(), RdtClass: resources.GetRdtClass()}
	a.Removed = takeRemovals(rest)
	// CDI gives devices to the container's user. The hook leaves these two ids out.
	user := c.Container.GetUser()
	a.Spec = &specs.Spec{Process: &specs.Process{User: specs.User{UID: uint32(user.GetUid()), GID: uint32(user.GetGid())}}, Linux: &specs.Linux{}}
	addCDI := func(spec *specs.Spec, names []string) error {
		return injectCDI(spec, names, h.containers.Node().CDIDirs)
	}
	if !c.Container.GetHooked() {
		addCDI = func(_ *specs.Spec, names []string) error {
			a.CDIDevices = names
			return nil
		}
	}
	err = nrigenerate.SpecGenerator(new(generate.NewFromSpec(a.Spec)), nrigenerate.WithCDIDeviceInjector(addCDI),
		nrigenerate.WithRdtResolver(func(class string) (*specs.LinuxIntelRdt, error) { return &specs.LinuxIntelRdt{ClosID: class}, nil }),
	).Adjust(rest)
	if err != nil || a.ChangesOnlyLimits() {
		return translate.Adjustment{Limits: a.Limits}, err
	}

	if score := a.Spec.Process.OOMScoreAdj; score != nil {
		*score = max(*score, int(h.containers.Node().MinOOMScore))
	}
	if !c.Container.GetHooked() {
		a.HostDevices = findOnHost(a.Spec.Linux.Devices)
	} else if a.Spec.Hooks != nil { // They tell an OCI hook which pod it runs for.
		a.Spec.Annotations = joined(h.specOf(c, h.podWithID(c.Container.GetSandboxId()), "").Annotations, a.Spec.Annotations)
	}
	return a, nil
}

// takeRemovals moves them out of an adjustment, since an empty spec would show no trace of them.
func takeRemovals(a *api.ContainerAdjustment) (removed hook.Removed) {
	a.Env = takeMarked(a.GetEnv(), &removed.Env)
	a.Mounts = takeMarked(a.GetMounts(), &removed.Mounts)
	a.Linux.Devices = takeMarked(a.GetLinux().GetDevices(), &removed.Devices)
	a.Linux.Namespaces = takeMarked(a.GetLinux().GetNamespaces(), &removed.Namespaces)
	removed.Annotations = takeMarkedKeys(a.GetAnnotations())
	// Docker's spec has none of these that the hook keeps.
	takeMarkedKeys(a.GetLinux().GetSysctl())
	takeMarkedKeys(a.GetLinux().GetNetDevices())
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
