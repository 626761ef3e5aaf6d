package nri

import (
	"cmp"
	"errors"
	"maps"

	"github.com/containerd/nri/pkg/api"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// describeResources leaves out the limits that are not set.
func describeResources(r *runtimeapi.LinuxContainerResources) *api.LinuxResources {
	if r == nil {
		return nil
	}
	spec := translate.RuntimeResources(r)
	for _, pages := range r.GetHugepageLimits() {
		spec.HugepageLimits = append(spec.HugepageLimits, specs.LinuxHugepageLimit{Pagesize: pages.GetPageSize(), Limit: pages.GetLimit()})
	}
	return api.FromOCILinuxResources(spec, nil)
}

// translateUpdate lays what plugins want over what the kubelet asked for. Either may be nil.
func translateUpdate(asked *runtimeapi.LinuxContainerResources, wanted *api.LinuxResources) (translate.Limits, error) {
	switch {
	case wanted == nil:
		return translate.Limits{Resources: asked}, nil
	case wanted.GetRdtClass().GetValue() != "":
		return translate.Limits{}, errors.New("linux.resources.rdt_class: it can be set only when a container is created")
	case wanted.GetBlockioClass().GetValue() != "":
		return translate.Limits{}, errors.New("linux.resources.blockio_class: it can be set only when a container is created")
	}
	limits := splitResources(wanted)
	// The kubelet's limit on swap counts its own limit on memory.
	if memory := limits.Resources.GetMemoryLimitInBytes(); asked != nil && memory != 0 && memory != asked.GetMemoryLimitInBytes() {
		asked = proto.CloneOf(asked)
		asked.MemorySwapLimitInBytes = 0
	}
	limits.Resources = translate.MergeResources(asked, limits.Resources)
	return limits, nil
}

// splitResources parts the limits that CRI has from the others. It leaves out the classes for RDT and block I/O.
func splitResources(r *api.LinuxResources) (limits translate.Limits) {
	cpu, memory := r.GetCpu(), r.GetMemory()
	cri := &runtimeapi.LinuxContainerResources{
		CpuShares: int64(cpu.GetShares().GetValue()), CpuQuota: cpu.GetQuota().GetValue(), CpuPeriod: int64(cpu.GetPeriod().GetValue()),
		CpusetCpus: cpu.GetCpus(), CpusetMems: cpu.GetMems(), Unified: maps.Clone(r.GetUnified()),
		MemoryLimitInBytes: memory.GetLimit().GetValue(), MemorySwapLimitInBytes: memory.GetSwap().GetValue(),
	}
	for _, pages := range r.GetHugepageLimits() {
		cri.HugepageLimits = append(cri.HugepageLimits, &runtimeapi.HugepageLimit{PageSize: pages.GetPageSize(), Limit: pages.GetLimit()})
	}
	if proto.Size(cri) > 0 {
		limits.Resources = cri
	}

	other := &api.LinuxResources{
		Cpu:    &api.LinuxCPU{RealtimeRuntime: cpu.GetRealtimeRuntime(), RealtimePeriod: cpu.GetRealtimePeriod()},
		Memory: proto.CloneOf(cmp.Or(memory, &api.LinuxMemory{})), Pids: r.GetPids(),
	}
	other.Memory.Limit, other.Memory.Swap = nil, nil
	if proto.Size(other.GetCpu())+proto.Size(other.GetMemory()) > 0 || other.GetPids() != nil {
		limits.Other = other.ToOCI()
	}
	if pids := r.GetPids(); pids != nil { // ToOCI drops the -1 that lifts a limit.
		limits.Other.Pids.Limit = new(pids.GetLimit())
	}
	return limits
}
