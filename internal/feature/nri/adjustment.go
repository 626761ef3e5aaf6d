package nri

import (
	"cmp"

	"github.com/containerd/nri/pkg/api"
	nrigenerate "github.com/containerd/nri/pkg/runtime-tools/generate"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/opencontainers/runtime-tools/generate"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// translateAdjustment has NRI's library make an adjustment to an empty spec, which then holds just what is new.
// Where the library would heed the old spec, as for its lists and the propagation of its root, the edits do so in its place.
func (h *Host) translateAdjustment(wanted *api.ContainerAdjustment, c *container.Container, draft container.Draft) (translate.Adjustment, error) {
	a := translate.NewAdjustment(c.Record.GetUser())
	resources := wanted.GetLinux().GetResources()
	a.Limits = splitResources(resources)
	if wanted == nil {
		return translate.Adjustment{}, nil
	}
	if quota := resources.GetCpu().GetQuota(); quota != nil && quota.GetValue() == 0 { // In a spec that means no quota.
		a.Limits.Resources = translate.MergeResources(a.Limits.Resources, &runtimeapi.LinuxContainerResources{CpuQuota: -1})
	}
	rest := proto.CloneOf(wanted)
	rest.Linux = cmp.Or(rest.GetLinux(), &api.LinuxContainerAdjustment{})
	rest.Linux.Resources = &api.LinuxResources{Devices: resources.GetDevices(), RdtClass: resources.GetRdtClass(), BlockioClass: resources.GetBlockioClass()}
	a.Removed = takeRemovals(rest)
	addCDI := func(_ *specs.Spec, names []string) error { return draft.AddCDIDevices(&a, names) }
	err := nrigenerate.SpecGenerator(new(generate.NewFromSpec(a.Spec)), nrigenerate.WithCDIDeviceInjector(addCDI), nrigenerate.WithBlockIOResolver(h.blockIO.Named),
		nrigenerate.WithRdtResolver(func(class string) (*specs.LinuxIntelRdt, error) { return &specs.LinuxIntelRdt{ClosID: class}, nil }),
	).Adjust(rest)
	if err != nil || a.ChangesOnlyLimits() {
		return translate.Adjustment{Limits: a.Limits}, err
	}

	if score := a.Spec.Process.OOMScoreAdj; score != nil {
		*score = max(*score, int(h.node().MinOOMScore))
	}
	return a, nil
}
