//go:build integration

package upgrade

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// A view is all that the kubelet can read about the node's pods. The keys say which reply each value is.
type view map[string]proto.Message

func statusKey(id string) string { return "the status of " + id }
func rowKey(id string) string    { return "the listing of " + id }

func takeView(t *testing.T) view {
	v, ctx := view{}, t.Context()
	sandboxes, err := node.Runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	testnode.Must(t, err)
	for _, row := range sandboxes.GetItems() {
		reply, err := node.Runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: row.GetId()})
		testnode.Must(t, err)
		v[rowKey(row.GetId())], v[statusKey(row.GetId())] = row, reply.GetStatus()
	}
	containers, err := node.Runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	testnode.Must(t, err)
	for _, row := range containers.GetContainers() {
		reply, err := node.Runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: row.GetId()})
		testnode.Must(t, err)
		// A list may name the image by its digest or by its id: the kubelet copies neither into a pod's status.
		if row.GetImageRef() == reply.GetStatus().GetImageRef() {
			row.ImageRef = row.GetImageId()
		}
		v[rowKey(row.GetId())], v[statusKey(row.GetId())] = row, reply.GetStatus()
	}
	return v
}

// without leaves out the replies about one container.
func (v view) without(id string) view {
	rest := maps.Clone(v)
	delete(rest, rowKey(id))
	delete(rest, statusKey(id))
	return rest
}

func (v view) wantSameAs(t *testing.T, before view) {
	t.Helper()
	both := maps.Clone(before)
	maps.Copy(both, v)
	for _, key := range slices.Sorted(maps.Keys(both)) {
		if !proto.Equal(v[key], before[key]) {
			t.Errorf("%s\nwas    %v\nis now %v", key, before[key], v[key])
		}
	}
}

// runs describes each of Docker's containers, but for one, in a way that changes if it is started or stopped.
func runs(t *testing.T, except string) string {
	ids := slices.DeleteFunc(strings.Fields(testnode.Docker(t, "ps", "--all", "--quiet", "--no-trunc")), func(id string) bool { return id == except })
	slices.Sort(ids)
	return testnode.Docker(t, append([]string{"inspect", "--format", "{{.Name}} {{.State.Status}} {{.State.Pid}} {{.State.StartedAt}}"}, ids...)...)
}

// A usage is the stats of a pod or a container.
type usage struct {
	attributes                             proto.Message
	cpu, memory, layer, received, headroom uint64
}

func takeUsage(t *testing.T) map[string]usage {
	all := map[string]usage{}
	containers, err := node.Runtime.ListContainerStats(t.Context(), &runtimeapi.ListContainerStatsRequest{})
	testnode.Must(t, err)
	for _, s := range containers.GetStats() {
		all[s.GetAttributes().GetId()] = usage{
			attributes: s.GetAttributes(), cpu: s.GetCpu().GetUsageCoreNanoSeconds().GetValue(),
			memory: s.GetMemory().GetWorkingSetBytes().GetValue(), headroom: s.GetMemory().GetAvailableBytes().GetValue(),
			layer: s.GetWritableLayer().GetUsedBytes().GetValue(),
		}
	}
	pods, err := node.Runtime.ListPodSandboxStats(t.Context(), &runtimeapi.ListPodSandboxStatsRequest{})
	testnode.Must(t, err)
	for _, s := range pods.GetStats() {
		all[s.GetAttributes().GetId()] = usage{
			attributes: s.GetAttributes(), cpu: s.GetLinux().GetCpu().GetUsageCoreNanoSeconds().GetValue(),
			memory:   s.GetLinux().GetMemory().GetWorkingSetBytes().GetValue(),
			received: s.GetLinux().GetNetwork().GetDefaultInterface().GetRxBytes().GetValue(),
		}
	}
	return all
}

// continues returns nil if u could be a later reading of the same idle pod or container.
func (u usage) continues(before usage) error {
	const second = 1e9
	near := func(a, b, margin uint64) bool { return max(a, b)-min(a, b) <= margin }
	grew := func(now, then, most uint64) bool { return now >= then && now-then <= most }
	if !proto.Equal(u.attributes, before.attributes) || !grew(u.cpu, before.cpu, second) || !grew(u.received, before.received, mebibyte) ||
		(u.memory == 0) != (before.memory == 0) || !near(u.memory, before.memory, 8*mebibyte) ||
		u.memory+u.headroom != before.memory+before.headroom && before.headroom != 0 || !near(u.layer, before.layer, mebibyte/4) {
		return fmt.Errorf("the stats\nwere    %+v\nare now %+v", before, u)
	}
	return nil
}

func usageContinues(now, before map[string]usage) error {
	errs := []error{testnode.Is("pods and containers with stats", len(now), len(before))}
	for id := range before {
		errs = append(errs, now[id].continues(before[id]))
	}
	return errors.Join(errs...)
}
