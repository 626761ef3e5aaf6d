package translate

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

const (
	// minShares is the kernel's least. Docker reads 0 as 1024, which would rank BestEffort as a whole core.
	minShares = 2
	// minMemory is the least limit that Docker accepts.
	minMemory = 6 << 20
	// unlimited lifts a limit in a request. Docker cannot clear a memory limit, so it is given
	// boundless, which the kernel takes for no limit.
	unlimited = -1
	boundless = math.MaxInt64

	maxOOMScore = 1000
	swapKey     = "memory.swap.max"
	oomGroupKey = "memory.oom.group"

	// propertyPrefix starts the annotations that runc turns into properties of a container's systemd scope.
	propertyPrefix = "org.systemd.property."
)

// memoryProperties are systemd's names for the settings of the kubelet's memory QoS.
var memoryProperties = map[string]string{"memory.min": "MemoryMin", "memory.low": "MemoryLow", "memory.high": "MemoryHigh"}

// CheckResources refuses limits that no Docker would accept.
func CheckResources(field string, r *runtimeapi.LinuxContainerResources) error {
	memory, swap := r.GetMemoryLimitInBytes(), r.GetMemorySwapLimitInBytes()
	switch {
	case r.GetCpuShares() < 0:
		return invalid(field+".cpu_shares", "is negative")
	case r.GetCpuPeriod() < 0:
		return invalid(field+".cpu_period", "is negative")
	case memory < unlimited:
		return invalid(field+".memory_limit_in_bytes", "is negative")
	case swap < unlimited || swap > 0 && swap < memory:
		return invalid(field+".memory_swap_limit_in_bytes", "counts memory too, so it can't be below memory_limit_in_bytes")
	case r.GetOomScoreAdj() < -maxOOMScore || r.GetOomScoreAdj() > maxOOMScore:
		return invalid(field+".oom_score_adj", "%d is not between -1000 and 1000", r.GetOomScoreAdj())
	}
	if text, ok := r.GetUnified()[swapKey]; ok && text != "max" {
		if _, err := strconv.ParseUint(text, 10, 62); err != nil {
			return invalid(field+".unified", "%s: %q is not a number of bytes", swapKey, text)
		}
	}
	return nil
}

func setResources(spec Spec, r *runtimeapi.LinuxContainerResources, node Features) error {
	limits, err := dockerResources("linux.resources", r, node)
	spec.Edits.Limits = raiseToMinimum(&limits)
	host := spec.Host
	limits.CgroupParent = host.CgroupParent
	host.Resources = limits
	host.OomScoreAdj = int(max(r.GetOomScoreAdj(), node.MinOOMScore))
	setScopeProperties(host, r.GetUnified(), node)
	return err
}

// setCgroupWritable has nothing to do for a privileged container, which can write to all of the node's cgroups.
func setCgroupWritable(spec Spec, in ContainerInput) error {
	spec.Edits.CgroupWritable = in.CgroupWritable && !spec.Host.Privileged
	if spec.Edits.CgroupWritable && !in.Features.CgroupV2 {
		return unsupported("--cgroup-writable", "it needs cgroup v2")
	}
	return nil
}

// raiseToMinimum gives Docker a memory limit that it accepts, and returns the true one for the edits.
func raiseToMinimum(limits *container.Resources) oci.Limits {
	if limits.Memory <= 0 || limits.Memory >= minMemory {
		return oci.Limits{}
	}
	small := oci.Limits{Memory: limits.Memory, Swap: max(limits.MemorySwap, 0)}
	limits.Memory = minMemory
	if small.Swap > 0 {
		limits.MemorySwap = plus(minMemory, small.Swap-small.Memory)
	}
	return small
}

// setScopeProperties has systemd make a container's scope with the settings that it would otherwise reset
// at its next reload. To tell it after the start would cost the container its GPUs.
func setScopeProperties(host *container.HostConfig, unified map[string]string, node Features) {
	if !node.CgroupV2 {
		return
	}
	if node.OOMPolicy && unified[oomGroupKey] == "1" {
		host.Annotations[propertyPrefix+"OOMPolicy"] = "'kill'"
	}
	for key, name := range memoryProperties {
		if bytes, err := strconv.ParseUint(unified[key], 10, 64); err == nil && bytes > 0 {
			host.Annotations[propertyPrefix+name] = fmt.Sprint("uint64 ", bytes)
		}
	}
	// With a memory limit, Docker's own swap limit becomes this property.
	if bytes, err := strconv.ParseUint(unified[swapKey], 10, 64); err == nil && host.Memory == 0 {
		host.Annotations[propertyPrefix+"MemorySwapMax"] = fmt.Sprint("uint64 ", bytes)
	}
}

// MergeResources returns old, with what update names laid over it.
func MergeResources(old, update *runtimeapi.LinuxContainerResources) *runtimeapi.LinuxContainerResources {
	merged := proto.CloneOf(cmp.Or(old, &runtimeapi.LinuxContainerResources{}))
	merged.HugepageLimits = slices.DeleteFunc(merged.GetHugepageLimits(), func(kept *runtimeapi.HugepageLimit) bool {
		return slices.ContainsFunc(update.GetHugepageLimits(), func(named *runtimeapi.HugepageLimit) bool {
			return named.GetPageSize() == kept.GetPageSize()
		})
	})
	proto.Merge(merged, update)
	return merged
}

// MergeLimits returns a container's limits after an update, which keeps those that it doesn't name.
func MergeLimits(old, update *runtimeapi.LinuxContainerResources) (*runtimeapi.LinuxContainerResources, error) {
	merged := MergeResources(old, update)
	// The kubelet sends a score with each resize, but only a new process can be given one.
	merged.OomScoreAdj = old.GetOomScoreAdj()

	// The swap limit counts memory too, so it moves with the memory limit unless it is named.
	if update.GetMemorySwapLimitInBytes() == 0 && old.GetMemorySwapLimitInBytes() > 0 {
		merged.MemorySwapLimitInBytes = 0
		if _, named := update.GetUnified()[swapKey]; !named && merged.GetMemoryLimitInBytes() > 0 {
			merged.MemorySwapLimitInBytes = plus(merged.GetMemoryLimitInBytes(), old.GetMemorySwapLimitInBytes()-old.GetMemoryLimitInBytes())
		}
	}
	return merged, CheckResources("linux", merged)
}

// UpdateSpec is ContainerSpec for an update. Docker gets all the limits, since one that is sent alone may reset others.
func UpdateSpec(merged *runtimeapi.LinuxContainerResources, node Features) (container.Resources, oci.Limits, error) {
	limits, err := dockerResources("linux", merged, node)
	if merged.GetMemoryLimitInBytes() == unlimited {
		limits.Memory, limits.MemorySwap = withSwap(boundless, merged.GetUnified()[swapKey])
	}
	if limits.MemorySwap == unlimited {
		limits.MemorySwap = boundless
	}
	small := raiseToMinimum(&limits)
	return limits, small, err
}

func dockerResources(field string, r *runtimeapi.LinuxContainerResources, node Features) (container.Resources, error) {
	limits := container.Resources{
		CPUShares:  max(r.GetCpuShares(), minShares),
		CPUPeriod:  r.GetCpuPeriod(),
		CPUQuota:   max(r.GetCpuQuota(), unlimited), // A kubelet's overflows for a huge limit.
		CpusetCpus: r.GetCpusetCpus(),
		CpusetMems: r.GetCpusetMems(),
		Memory:     max(r.GetMemoryLimitInBytes(), 0),
	}
	both := r.GetMemorySwapLimitInBytes()
	switch swap := r.GetUnified()[swapKey]; {
	case limits.Memory == 0 && both > 0:
		return limits, invalid(field+".memory_swap_limit_in_bytes", "needs memory_limit_in_bytes")
	case limits.Memory == 0 && swap == "0" && node.CgroupV2 && !node.Annotations:
		// This is the only way left to deny swap from the start, and Docker wants a memory limit with it.
		limits.Memory, limits.MemorySwap = withSwap(boundless, swap)
	case limits.Memory == 0:
	case !node.SwapLimit: // The kernel doesn't account for swap. containerd too ignores the limit then.
		limits.MemorySwap = unlimited
	case both != 0:
		limits.MemorySwap = both
	case swap == "max":
		limits.MemorySwap = unlimited
	default:
		// Left unset, Docker would allow as much swap again as memory.
		limits.Memory, limits.MemorySwap = withSwap(limits.Memory, swap)
	}
	return limits, nil
}

// withSwap returns Docker's limits on memory, and on memory and swap together, for a value of memory.swap.max.
func withSwap(memory int64, swap string) (alone, together int64) {
	extra, _ := strconv.ParseInt(swap, 10, 64)
	// runc tells systemd nothing of a swap limit of 0. It does tell of one byte, which the kernel rounds down to 0.
	if swap == "0" {
		extra = 1
	}
	memory = min(memory, boundless-extra)
	return memory, memory + extra
}

// plus adds swap to memory without overflow.
func plus(memory, swap int64) int64 { return memory + min(swap, boundless-memory) }
