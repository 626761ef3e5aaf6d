package stats

import (
	"bytes"
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/cgroup"
)

// Descriptors returns every series that a Collector reports. The list is fixed.
func Descriptors() []*runtimeapi.MetricDescriptor {
	all := make([]*runtimeapi.MetricDescriptor, len(table))
	for i, s := range table {
		all[i] = s.MetricDescriptor
	}
	return all
}

// A Sample is one value of a series.
type Sample struct {
	Name        string // of one of the Descriptors
	Type        runtimeapi.MetricType
	LabelValues []string // for the descriptor's keys; valid UTF-8
	Value       float64
}

// Samples reads every running pod and container, and gives each value to
// yield. No two have the same name and labels. It fails only if ctx ends.
func (c *Collector) Samples(ctx context.Context, yield func(Sample)) error {
	s := c.newScrape()
	for _, p := range c.allPods() {
		if err := ctx.Err(); err != nil {
			return err
		}
		s.pod(p, yield)
		for _, ctr := range p.containers {
			s.container(p.pod, ctr, yield)
		}
	}
	return nil
}

// PodMetrics returns what Samples does, in CRI's form. Its values are whole
// numbers, so fractions of a second are cut off.
func (c *Collector) PodMetrics(ctx context.Context) ([]*runtimeapi.PodSandboxMetrics, error) {
	var (
		all     []*runtimeapi.PodSandboxMetrics
		metrics []*runtimeapi.Metric
	)
	add := func(s Sample) {
		metrics = append(metrics, &runtimeapi.Metric{
			Name: s.Name, MetricType: s.Type, LabelValues: s.LabelValues,
			Value: &runtimeapi.UInt64Value{Value: uint64(max(s.Value, 0))},
		})
	}
	s := c.newScrape()
	for _, p := range c.allPods() {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		metrics = nil
		s.pod(p, add)
		entry := &runtimeapi.PodSandboxMetrics{PodSandboxId: p.ID, Metrics: metrics}
		for _, ctr := range p.containers {
			metrics = nil
			if s.container(p.pod, ctr, add); metrics != nil {
				entry.ContainerMetrics = append(entry.ContainerMetrics, &runtimeapi.ContainerMetrics{ContainerId: ctr.Attributes.GetId(), Metrics: metrics})
			}
		}
		if p.Running || entry.ContainerMetrics != nil {
			all = append(all, entry)
		}
	}
	return all, nil
}

// A scrape holds what the rows of one reply share.
type scrape struct {
	host    *cgroup.Host
	disk    disk
	devices map[[2]uint64]string
	podRows map[string]bool // pod cgroups already reported
	buf     []byte
}

// subject is all that is known of one row: a container, a pod's cgroup or its network.
type subject struct {
	*scrape
	reading
	cgroup.Details
	startedAt  time.Time
	interfaces []netInterface

	resources                                       *runtimeapi.LinuxContainerResources
	layer                                           layerUsage
	processes, descriptors, sockets, openFilesLimit uint64
}

func (c *Collector) newScrape() *scrape {
	s := &scrape{host: c.host, devices: map[[2]uint64]string{}, podRows: map[string]bool{}}
	s.disk, _ = readDisk(c.layers.store.Dir()) // zeros until the store is known
	return s
}

// pod reports the pod's cgroup with no container, image or name, so that sums
// over any of those labels count nothing twice; and its network under the
// sandbox's name and image, which is where dashboards look for it.
func (s *scrape) pod(p podView, yield func(Sample)) {
	row := subject{scrape: s, startedAt: p.StartedAt}
	if p.meter != nil && !s.podRows[p.Parent] && row.read(p.meter) {
		s.podRows[p.Parent] = true
		row.report(labels(p.pod, "", row.path, Process{}), yield, ofCgroups)
	}
	row.interfaces = readInterfaces(p.pod, &s.buf)
	row.report(labels(p.pod, "", p.Cgroup, p.Process), yield, ofNetwork)
}

func (s *scrape) container(p *pod, ctr *container, yield func(Sample)) {
	row := subject{scrape: s, startedAt: ctr.StartedAt, layer: ctr.layer.usage()}
	if !row.read(ctr.meter) {
		return
	}
	if ctr.Resources != nil {
		row.resources = ctr.Resources()
	}
	pids, _ := s.host.Procs(row.path) // none if it has just exited
	for _, pid := range pids {
		row.countDescriptors(pid)
	}
	row.processes, row.openFilesLimit = uint64(len(pids)), s.readOpenFilesLimit(ctr.PID)
	row.report(labels(p, ctr.Attributes.GetMetadata().GetName(), row.path, ctr.Process), yield, ofCgroups, ofContainers)
}

// labels returns the values for baseLabels.
func labels(p *pod, container, cgroupPath string, process Process) []string {
	values := []string{container, cgroupPath, process.Image, process.Name, p.Metadata.GetNamespace(), p.Metadata.GetName()}
	for i, v := range values {
		values[i] = strings.ToValidUTF8(v, "\uFFFD")
	}
	return values
}

func (s *subject) read(m *meter) bool {
	if m.read(&s.reading, true) != nil {
		return false
	}
	var err error
	if s.Details, err = s.host.Details(s.path); err != nil {
		// Zeros would look like counters that were reset. Most often it has just exited.
		klog.V(2).InfoS("Leaving a cgroup out of the metrics", "cgroup", s.path, "err", err)
		return false
	}
	// Every series has a sample from the start, before any IO or huge page.
	if len(s.Disks) == 0 {
		s.Disks = []cgroup.DiskIO{{Major: s.disk.major, Minor: s.disk.minor}}
	}
	if len(s.Hugepages) == 0 {
		s.Hugepages = []cgroup.HugepageUsage{{Size: "2MB"}}
	}
	return true
}

func (s *subject) report(base []string, yield func(Sample), scopes ...scope) {
	var current series
	emit := func(value float64, own ...string) {
		values := base
		if len(own) > 0 {
			values = slices.Concat(base, own)
		}
		yield(Sample{current.GetName(), current.kind, values, value})
	}
	for _, current = range table {
		if slices.Contains(scopes, current.scope) {
			current.values(s, emit)
		}
	}
}

func (s *scrape) device(major, minor uint64) string {
	key := [2]uint64{major, minor}
	if s.devices[key] == "" {
		s.devices[key] = deviceName(major, minor)
	}
	return s.devices[key]
}

// countDescriptors adds a process's open files. One that has ended has none.
func (s *subject) countDescriptors(pid int) {
	dir, err := os.Open("/proc/" + strconv.Itoa(pid) + "/fd")
	if err != nil {
		return
	}
	defer func() { _ = dir.Close() }()
	const socket = "socket:"
	var target [len(socket)]byte
	for err == nil {
		var names []string
		names, err = dir.Readdirnames(1024)
		for _, name := range names {
			s.descriptors++
			// Reading the link, unlike a stat, cannot hang on a dead file server.
			if n, _ := unix.Readlinkat(int(dir.Fd()), name, target[:]); string(target[:max(n, 0)]) == socket {
				s.sockets++
			}
		}
	}
}

// readOpenFilesLimit returns the soft limit on a process's open files, or 0.
func (s *scrape) readOpenFilesLimit(pid int) uint64 {
	s.buf, _ = cgroup.ReadFile("/proc/"+strconv.Itoa(pid)+"/limits", s.buf)
	_, rest, _ := bytes.Cut(s.buf, []byte("Max open files"))
	soft, _, _ := bytes.Cut(bytes.TrimLeft(rest, " "), []byte(" "))
	limit, _ := strconv.ParseUint(string(soft), 10, 64)
	return limit
}
