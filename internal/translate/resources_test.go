package translate

import (
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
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

func TestSwapWithoutAccounting(t *testing.T) {
	_, err := containerSpec(t, containerConfig(t, resources(limited+" memory_swap_limit_in_bytes:200000000")), Node{})
	if !errdefs.IsFailedPrecondition(err) || !strings.Contains(err.Error(), "memory_swap_limit_in_bytes: not supported") {
		t.Errorf("got %v", err)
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
		merged, limits, err := UpdateResources(parsed(t, empty(), old), parsed(t, empty(), c.update), capableNode)
		if err != nil || !proto.Equal(merged, parsed(t, empty(), old, c.changes)) || limits.Memory != c.memory || limits.MemorySwap != c.swap || limits.CPUShares != 100 {
			t.Errorf("%s: got %v, memory %d, swap %d, %v", c.update, merged, limits.Memory, limits.MemorySwap, err)
		}
	}
}
