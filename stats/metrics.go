package stats

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/host/cgroup"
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

// Samples reads what runs of the pods, and gives each value to
// yield. No two have the same name and labels. It fails only if ctx ends.
func (c *Collector) Samples(ctx context.Context, pods []Pod, yield func(Sample)) error {
	for _, p := range c.scrape(ctx, pods) {
		for i := range p.own {
			p.own[i].report(yield)
		}
		for i := range p.containers {
			p.containers[i].report(yield)
		}
	}
	return ctx.Err()
}

// A scrape holds what the rows of one reply share. It is safe for concurrent use.
type scrape struct {
	disk    disk
	devices calls.Map[[2]uint64, string] // names, by major and minor number
}

// podRows are the rows of one pod.
type podRows struct {
	source
	pod             *Pod
	own, containers []subject
}

// subject is all that is known of one row: a container, a pod's cgroup or its network.
type subject struct {
	*scrape
	reading
	id         string // of a container
	labels     []string
	scopes     []scope
	startedAt  time.Time
	interfaces []netInterface

	resources                                       *runtimeapi.LinuxContainerResources
	layer                                           layerUsage
	processes, descriptors, sockets, openFilesLimit uint64
}

// scrape reads the pods, newest first. Those that it has not reached when ctx ends have no rows.
func (c *Collector) scrape(ctx context.Context, pods []Pod) []podRows {
	s := new(scrape)
	s.disk, _ = readDisk(c.layers.store.Dir()) // zeros until the store is known
	all := make([]podRows, len(pods))
	for i := range pods {
		all[i] = podRows{pod: &pods[i], source: c.sources.Get(pods[i].Attributes.GetId())}
	}
	slices.SortFunc(all, func(a, b podRows) int {
		return cmp.Or(b.run.StartedAt.Compare(a.run.StartedAt), strings.Compare(a.pod.Attributes.GetId(), b.pod.Attributes.GetId()))
	})
	reporters := map[string]*meter{} // of the running sandboxes that share a cgroup, the newest's
	for i, p := range all {
		reporters[p.run.Cgroup] = cmp.Or(reporters[p.run.Cgroup], p.meter)
		if reporters[p.run.Cgroup] != p.meter {
			all[i].meter = nil
		}
	}
	c.list(len(all), func(l *listing, i int) {
		if ctx.Err() == nil {
			c.readRows(s, &all[i], &l.buf)
		}
	})
	return all
}

// readRows gives the pod's cgroup no container, image or name, so that sums over any
// of those labels count nothing twice. Its network gets the sandbox's name and
// image, which is where dashboards look for it.
func (c *Collector) readRows(s *scrape, rows *podRows, buf *[]byte) {
	p := rows.pod
	whole := subject{scrape: s, scopes: []scope{ofCgroups}, startedAt: rows.run.StartedAt}
	rows.own = make([]subject, 0, 2)
	if err := whole.read(rows.meter); err == nil {
		whole.labels = p.labels("", whole.path, "", "")
		rows.own = append(rows.own, whole)
	}
	rows.own = append(rows.own, subject{
		scrape: s, scopes: []scope{ofNetwork}, labels: p.labels("", p.Cgroup, p.Image, p.Name), interfaces: rows.readInterfaces(p.Attributes.GetId(), buf),
	})
	for _, ctr := range p.Containers {
		id := ctr.Attributes.GetId()
		from := c.sources.Get(id)
		row := subject{scrape: s, id: id, scopes: []scope{ofCgroups, ofContainers}, startedAt: from.run.StartedAt, layer: from.layer.usage(), resources: ctr.Resources}
		if err := row.read(from.meter); err != nil {
			continue
		}
		row.labels = p.labels(ctr.Attributes.GetMetadata().GetName(), row.path, ctr.Image, ctr.Name)
		pids := from.meter.pids()
		for _, pid := range pids {
			row.countDescriptors(pid)
		}
		row.processes, row.openFilesLimit = uint64(len(pids)), readOpenFilesLimit(from.run.PID, buf)
		rows.containers = append(rows.containers, row)
	}
}

// labels returns the values for baseLabels.
func (p *Pod) labels(container, cgroupPath, image, name string) []string {
	values := []string{container, cgroupPath, image, name, p.Attributes.GetMetadata().GetNamespace(), p.Attributes.GetMetadata().GetName()}
	for i, v := range values {
		values[i] = strings.ToValidUTF8(v, "\uFFFD")
	}
	return values
}

// read fails for a cgroup that is to be left out: zeros would look like counters that were reset.
func (s *subject) read(m *meter) error {
	if err := m.read(&s.reading, withDetails); err != nil {
		return err
	}
	// Every series has a sample from the start, before any IO or huge page.
	if len(s.Disks) == 0 {
		s.Disks = []cgroup.DiskIO{{Major: s.disk.major, Minor: s.disk.minor}}
	}
	if len(s.Hugepages) == 0 {
		s.Hugepages = []cgroup.HugepageUsage{{Size: "2MB"}}
	}
	return nil
}

func (s *subject) report(yield func(Sample)) {
	s.visit(func(of *series, value float64, own []string) {
		values := s.labels
		if len(own) > 0 {
			values = slices.Concat(s.labels, own)
		}
		yield(Sample{of.GetName(), of.kind, values, value})
	})
}

// knownInGVisor are the series that a container in a gVisor sandbox has. The others would be false zeros.
var knownInGVisor = []string{"container_cpu_usage_seconds_total", "container_memory_usage_bytes", "container_memory_working_set_bytes", "container_fs_usage_bytes"}

// visit gives yield each value of the row, with the values of its series' own labels.
func (s *subject) visit(yield func(of *series, value float64, own []string)) {
	var current *series
	emit := func(value float64, own ...string) { yield(current, value, own) }
	for i := range table {
		current = &table[i]
		if slices.Contains(s.scopes, current.scope) && (!s.inGVisor || slices.Contains(knownInGVisor, current.GetName())) {
			current.values(s, emit)
		}
	}
}

func (s *scrape) device(major, minor uint64) string {
	key := [2]uint64{major, minor}
	name, known := s.devices.Lookup(key)
	if !known {
		name = deviceName(major, minor)
		s.devices.Set(key, name)
	}
	return name
}

// countDescriptors adds a process's open files. One that has ended has none.
func (s *subject) countDescriptors(pid int) {
	dir, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/fd", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(dir) }()
	const socket = "socket:"
	var (
		target  [len(socket)]byte
		entries [8 << 10]byte
	)
	for {
		size, err := unix.ReadDirent(dir, entries[:])
		if err != nil || size == 0 {
			return
		}
		_, _, names := unix.ParseDirent(entries[:size], -1, nil)
		for _, name := range names {
			s.descriptors++
			// Reading the link, unlike a stat, cannot hang on a dead file server.
			if n, _ := unix.Readlinkat(dir, name, target[:]); string(target[:max(n, 0)]) == socket {
				s.sockets++
			}
		}
	}
}

// readOpenFilesLimit returns the soft limit on a process's open files, or 0.
func readOpenFilesLimit(pid int, buf *[]byte) uint64 {
	*buf, _ = cgroup.ReadFile("/proc/"+strconv.Itoa(pid)+"/limits", *buf)
	_, rest, _ := bytes.Cut(*buf, []byte("Max open files"))
	soft, _, _ := bytes.Cut(bytes.TrimLeft(rest, " "), []byte(" "))
	limit, _ := strconv.ParseUint(string(soft), 10, 64)
	return limit
}
