// Package stats turns the kernel's cgroup, network and disk counters into CRI
// usage and cAdvisor's metrics.
//
// A [Collector] is told of each start and exit, and keeps only what it measures
// with. Its caller describes the pods and containers that a reply should have.
//
//   - CPU, memory and network counters are read during the call, never cached.
//   - Writable layers are measured off the request path, by [Collector.Run].
//   - What is not running has explicit zeros, and its real writable layer.
//   - One unreadable container never fails a list.
//   - Descriptors are held only for what runs, within a fixed budget.
//
// Returned messages share parts with each other and with later replies, so
// callers must not change them.
package stats

import (
	"context"
	"errors"
	"io/fs"
	"strconv"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/gvisor"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/host/cgroup"
)

// A Run is where the counters of a container or a pod are, between one start or exit and the next.
type Run struct {
	Running               bool
	PID                   int
	StartedAt, FinishedAt time.Time // zero until then
	// Cgroup is a path from the root of the hierarchy. If a container has none there, that of PID is used,
	// provided that its path holds the id. A pod's holds all of the pod; without one, its containers are summed.
	Cgroup      string
	LayerDir    string // a container's writable layer, if the runtime names it
	HostNetwork bool   // of a pod
	// GVisor is the sandbox that a container runs in, if any. It then has no cgroup, and only its CPU time and memory are known.
	GVisor *gvisor.Sandbox
}

// Container describes a container in any state.
type Container struct {
	Attributes  *runtimeapi.ContainerAttributes
	Name, Image string // for the labels of its metrics
	Resources   *runtimeapi.LinuxContainerResources
}

// Pod describes a pod in any state.
type Pod struct {
	Attributes          *runtimeapi.PodSandboxAttributes
	Name, Image, Cgroup string // of its sandbox, for the labels of its network's metrics
	Containers          []Container
}

// A Collector measures pods and containers. It is safe for concurrent use.
type Collector struct {
	host    *cgroup.Host
	layers  *layerWorker
	sources calls.Map[string, source] // no change does I/O
}

// A source is what one pod or container is measured with. The zero value measures nothing.
type source struct {
	run    Run
	meter  *meter       // nil unless running, with a cgroup of its own
	netDev *cgroup.File // nil unless a running pod, with a network of its own
	layer  *layer       // a container's, which lasts until its removal
}

// retire releases the descriptors, one of which keeps the network namespace alive.
func (s source) retire() {
	s.meter.retire()
	if s.netDev != nil {
		go s.netDev.Close()
	}
}

// NewCollector returns a Collector that measures nothing yet.
func NewCollector(host *cgroup.Host, store LayerStore) *Collector {
	return &Collector{host: host, layers: &layerWorker{store: store, wake: make(chan struct{}, 1)}}
}

// Run measures writable layers until ctx ends.
func (c *Collector) Run(ctx context.Context) error {
	c.layers.run(ctx)
	return nil
}

// SetContainer takes note of a container's run, which may be the same as before. It does not block.
func (c *Collector) SetContainer(id string, run Run) {
	c.sources.Change(func(sources map[string]source) {
		old, known := sources[id]
		if known && old.run == run {
			return
		}
		old.retire()
		next := source{run: run, layer: old.layer}
		if !known {
			next.layer = &layer{id: id}
		}
		if run.Running {
			next.meter = &meter{host: c.host, id: id, pid: run.PID, path: run.Cgroup, gvisor: newGVisorMeter(run.GVisor, id), older: cpuSample{at: run.StartedAt}}
		}
		if run.Running || !run.StartedAt.IsZero() { // else it has written nothing yet
			c.layers.hurry(next.layer, run, false)
		}
		sources[id] = next
	})
}

// SetPod does the same for a pod, whose run is that of its sandbox.
func (c *Collector) SetPod(id string, run Run) {
	c.sources.Change(func(sources map[string]source) {
		old := sources[id]
		if old.run == run {
			return
		}
		old.retire()
		next := source{run: run}
		// A pod on the host's network has no counters: the node's traffic is not its own.
		if run.Running && !run.HostNetwork && run.PID > 0 {
			next.netDev = c.host.File("/proc/" + strconv.Itoa(run.PID) + "/net/dev")
		}
		// Only the running sandbox reports the pod's cgroup, which earlier ones shared.
		if run.Running && run.Cgroup != "" && run.Cgroup != "/" {
			next.meter = &meter{host: c.host, id: id, path: run.Cgroup}
		}
		sources[id] = next
	})
}

// Remove forgets a pod or a container. It does not block.
func (c *Collector) Remove(id string) {
	c.sources.Change(func(sources map[string]source) {
		old := sources[id]
		old.retire()
		if old.layer != nil {
			c.layers.hurry(old.layer, Run{}, true)
		}
		delete(sources, id)
	})
}

// logUnreadable reports a failed read, unless the container has merely exited.
func logUnreadable(err error, id string) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		klog.ErrorS(err, "Cannot read counters", "id", id)
	}
}
