// Package stats turns the kernel's cgroup, network and disk counters into CRI
// usage and cAdvisor's metrics.
//
// A [Collector] is told of each pod and container as it changes. It then
// answers for them without asking the container runtime:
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
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/host/cgroup"
)

// Process describes one run of a container, or of a pod's sandbox.
type Process struct {
	Name, Image string // for the labels "name" and "image" of its metrics
	Running     bool
	PID         int
	StartedAt   time.Time // zero until it has started
	// Cgroup is its path from the root of the hierarchy. If there is no such
	// cgroup, that of PID is used, provided that its path holds the ID.
	Cgroup string
}

// Container describes a container in any state.
type Container struct {
	Process
	Attributes *runtimeapi.ContainerAttributes
	PodID      string
	FinishedAt time.Time // zero unless it has exited
	// Resources, if set, returns what is now requested for it.
	Resources func() *runtimeapi.LinuxContainerResources
	// LayerDir is the folder of the writable layer, if the runtime names it.
	LayerDir string
}

// Pod describes a pod. Its Process is the sandbox.
type Pod struct {
	Process
	ID       string
	Metadata *runtimeapi.PodSandboxMetadata
	// Parent is the cgroup that holds all of the pod. Without one, the pod's
	// usage is the sum of its containers'.
	Parent      string
	HostNetwork bool
}

// A Collector measures pods and containers. It is safe for concurrent use.
type Collector struct {
	host   *cgroup.Host
	layers *layerWorker

	mu         sync.RWMutex // never held during I/O
	containers map[string]*container
	pods       map[string]*pod
	members    map[string][]*container // by pod ID; a slice is replaced, never changed
}

// container and pod are immutable: a change replaces them. Their meter lasts
// for one run, and a container's layer until its removal.
type container struct {
	Container
	meter *meter // nil unless running
	layer *layer
}

type pod struct {
	Pod
	meter  *meter       // nil unless running, with a cgroup of its own
	netDev *cgroup.File // nil unless running, with a network of its own
}

// retire releases the descriptors, one of which keeps the network namespace alive.
func (p *pod) retire() {
	p.meter.retire()
	if p.netDev != nil {
		go p.netDev.Close()
	}
}

// NewCollector returns a Collector for this machine's cgroups.
func NewCollector(store LayerStore) (*Collector, error) {
	host, err := cgroup.Detect()
	if err != nil {
		return nil, err
	}
	return newCollector(host, store), nil
}

func newCollector(host *cgroup.Host, store LayerStore) *Collector {
	return &Collector{
		host:       host,
		layers:     newLayerWorker(store),
		containers: map[string]*container{},
		pods:       map[string]*pod{},
		members:    map[string][]*container{},
	}
}

// Run measures writable layers until ctx ends.
func (c *Collector) Run(ctx context.Context) error {
	c.layers.run(ctx)
	return nil
}

// SetContainer adds a container, or replaces what is known of it. It does not block.
func (c *Collector) SetContainer(spec Container) {
	id := spec.Attributes.GetId()
	next := &container{Container: spec}
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.containers[id]
	switch {
	case old == nil:
		next.layer = &layer{id: id}
	case old.sameRun(spec.Process):
		next.layer, next.meter = old.layer, old.meter
	default:
		next.layer = old.layer
		old.meter.retire()
	}
	if old == nil || !old.sameRun(spec.Process) {
		if spec.Running {
			next.meter = &meter{host: c.host, id: id, pid: spec.PID, path: spec.Cgroup, older: cpuSample{at: spec.StartedAt}}
		}
		c.layers.changed(next.layer, spec)
	}
	c.containers[id] = next
	c.leavePod(old)
	c.members[spec.PodID] = slices.Concat(c.members[spec.PodID], []*container{next})
}

// SetPod adds a pod, or replaces what is known of it. It does not block.
func (c *Collector) SetPod(spec Pod) {
	id := spec.ID
	next := &pod{Pod: spec}
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.pods[id]; old != nil && old.sameRun(spec.Process) {
		next.meter, next.netDev = old.meter, old.netDev
	} else if old != nil {
		old.retire()
	}
	// A pod on the host's network has no counters: the node's traffic is not its own.
	if next.netDev == nil && spec.Running && !spec.HostNetwork && spec.PID > 0 {
		next.netDev = c.host.File("/proc/" + strconv.Itoa(spec.PID) + "/net/dev")
	}
	// Only the running sandbox reports the pod's cgroup, which earlier ones shared.
	if next.meter == nil && spec.Running && spec.Parent != "" && spec.Parent != "/" {
		next.meter = &meter{host: c.host, id: id, path: spec.Parent}
	}
	c.pods[id] = next
}

// Remove forgets a pod or a container. It does not block.
func (c *Collector) Remove(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.pods[id]; old != nil {
		old.retire()
		delete(c.pods, id)
	}
	if old := c.containers[id]; old != nil {
		old.meter.retire()
		c.layers.removed(old.layer)
		c.leavePod(old)
		delete(c.containers, id)
	}
}

func (p Process) sameRun(q Process) bool {
	return p.Running == q.Running && p.PID == q.PID && p.StartedAt.Equal(q.StartedAt)
}

func (c *Collector) leavePod(old *container) {
	if old == nil {
		return
	}
	rest := slices.DeleteFunc(slices.Clone(c.members[old.PodID]), func(m *container) bool { return m == old })
	c.members[old.PodID] = rest
	if len(rest) == 0 {
		delete(c.members, old.PodID)
	}
}

// podView is a pod with its containers at one moment.
type podView struct {
	*pod
	containers []*container
}

func (c *Collector) findContainers(ids []string) []*container {
	c.mu.RLock()
	defer c.mu.RUnlock()
	found := make([]*container, 0, len(ids))
	for _, id := range ids {
		if ctr := c.containers[id]; ctr != nil {
			found = append(found, ctr)
		}
	}
	return found
}

// findPod takes a pod that it does not know for one whose sandbox is gone.
func (c *Collector) findPod(id string) podView {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if p := c.pods[id]; p != nil {
		return podView{p, c.members[id]}
	}
	return podView{&pod{}, c.members[id]}
}

// allPods puts the newest sandbox first.
func (c *Collector) allPods() []podView {
	c.mu.RLock()
	defer c.mu.RUnlock()
	all := make([]podView, 0, len(c.pods))
	for id, p := range c.pods {
		all = append(all, podView{p, c.members[id]})
	}
	slices.SortFunc(all, func(a, b podView) int { return cmp.Or(b.StartedAt.Compare(a.StartedAt), strings.Compare(a.ID, b.ID)) })
	return all
}

// logUnreadable reports a failed read, unless the container has merely exited.
func logUnreadable(err error, id string) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		klog.ErrorS(err, "Cannot read counters", "id", id)
	}
}
