package translate

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker"
)

func TestMalformedResourcesAreRefusedByName(t *testing.T) {
	for fragment, field := range map[string]string{
		"memory_limit_in_bytes:1000":                "memory_limit_in_bytes",
		"memory_swap_limit_in_bytes:100000000":      "memory_swap_limit_in_bytes",
		"oom_score_adj:1001":                        "oom_score_adj",
		`unified{key:"memory.swap.max" value:"-1"}`: "unified",
	} {
		_, err := containerSpec(t, containerConfig(t, resources(fragment)), capableNode)
		if !errdefs.IsInvalidArgument(err) || !strings.Contains(err.Error(), field+":") {
			t.Errorf("%s: got %v, want InvalidArgument for %s", fragment, err, field)
		}
	}
}

func TestResourcesAsAKubeletSendsThem(t *testing.T) {
	const noSwap = ` unified{key:"memory.swap.max" value:"0"} unified{key:"memory.min" value:"0"} unified{key:"memory.high" value:"max"}`
	const someSwap = ` unified{key:"memory.swap.max" value:"5000"}`
	current, old := Features{CgroupV2: true, Features: docker.Features{SwapLimit: true, Annotations: true}}, Features{CgroupV2: true, Features: docker.Features{SwapLimit: true}}
	for _, c := range []struct {
		name, asked         string
		node                Features
		memory, swap, quota int64
		properties          string
	}{
		{name: "no limit", asked: noSwap, node: current, properties: "MemorySwapMax=uint64 0"},
		{name: "no limit on Docker 20.10", asked: noSwap, node: old, memory: math.MaxInt64 - 1, swap: math.MaxInt64},
		{name: "a limit", asked: limited + noSwap, node: current, memory: 100000000, swap: 100000001},
		{name: "a limit of 8Ei", asked: "memory_limit_in_bytes:9223372036854775807" + noSwap, node: current, memory: math.MaxInt64 - 1, swap: math.MaxInt64},
		{name: "LimitedSwap", asked: limited + someSwap, node: current, memory: 100000000, swap: 100005000},
		{name: "LimitedSwap and no limit", asked: someSwap, node: current, properties: "MemorySwapMax=uint64 5000"},
		{name: "memory QoS", asked: `unified{key:"memory.low" value:"7"} unified{key:"memory.high" value:"9"}`, node: current, properties: "MemoryHigh=uint64 9,MemoryLow=uint64 7"},
		{name: "cgroup v1", asked: limited + " memory_swap_limit_in_bytes:100000000", node: Features{Features: docker.Features{SwapLimit: true}}, memory: 100000000, swap: 100000000},
		{name: "cgroup v1, given the settings of v2", asked: noSwap, node: Features{Features: docker.Features{SwapLimit: true}}},
		{name: "no swap accounting", asked: limited + " memory_swap_limit_in_bytes:200000000", memory: 100000000, swap: -1},
		{name: "a quota that overflowed", asked: "cpu_period:100000 cpu_quota:-8446744073709551", node: current, quota: -1},
	} {
		spec, err := containerSpec(t, containerConfig(t, resources(c.asked)), c.node)
		if err != nil {
			t.Errorf("%s: %v", c.name, err)
			continue
		}
		var properties []string
		for key, value := range spec.Host.Annotations {
			if name, ok := strings.CutPrefix(key, "org.systemd.property."); ok {
				properties = append(properties, name+"="+value)
			}
		}
		slices.Sort(properties)
		if h := spec.Host; h.Memory != c.memory || h.MemorySwap != c.swap || h.CPUQuota != c.quota || strings.Join(properties, ",") != c.properties {
			t.Errorf("%s: got memory %d, swap %d, quota %d and %q", c.name, h.Memory, h.MemorySwap, h.CPUQuota, properties)
		}
	}
}

func TestUpdatesKeepWhatTheyDontName(t *testing.T) {
	const old = `cpu_shares:100 memory_limit_in_bytes:100000000 memory_swap_limit_in_bytes:150000000 oom_score_adj:900
		hugepage_limits{page_size:"1GB"} unified{key:"memory.low" value:"1"}`
	for _, c := range []struct {
		update, changes string
		memory, swap    int64
	}{
		{`cpuset_cpus:"0" oom_score_adj:5`, `cpuset_cpus:"0"`, 100000000, 150000000},
		{"memory_limit_in_bytes:400000000", "memory_limit_in_bytes:400000000 memory_swap_limit_in_bytes:450000000", 400000000, 450000000},
		{"memory_swap_limit_in_bytes:-1", "memory_swap_limit_in_bytes:-1", 100000000, boundless},
		{`hugepage_limits{page_size:"2MB" limit:2}`, `hugepage_limits{page_size:"2MB" limit:2}`, 100000000, 150000000},
	} {
		empty := func() *runtimeapi.LinuxContainerResources { return &runtimeapi.LinuxContainerResources{} }
		merged, mergeErr := MergeLimits(parsed(t, empty(), old), parsed(t, empty(), c.update))
		limits, err := UpdateWithoutEdits(Limits{Resources: merged}, capableNode)
		err = errors.Join(mergeErr, err)
		if err != nil || !proto.Equal(merged, parsed(t, empty(), old, c.changes)) || limits.Memory != c.memory || limits.MemorySwap != c.swap || limits.CPUShares != 100 {
			t.Errorf("%s: got %v, memory %d, swap %d, %v", c.update, merged, limits.Memory, limits.MemorySwap, err)
		}
	}
}
