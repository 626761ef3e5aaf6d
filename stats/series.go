package stats

import (
	"cmp"
	"slices"
	"strconv"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/host/cgroup"
)

// baseLabels are on every series, before its own.
var baseLabels = []string{"container", "id", "image", "name", "namespace", "pod"}

// scope says which rows a series has.
type scope int

const (
	ofCgroups    scope = iota // each running container, and the pod's cgroup
	ofContainers              // each running container
	ofNetwork                 // the pod's sandbox
)

// A series is one of cAdvisor's metrics.
type series struct {
	*runtimeapi.MetricDescriptor
	scope  scope
	kind   runtimeapi.MetricType
	values func(*subject, emit)
}

// emit takes one value of a series, with the values of the series' own labels.
type emit func(value float64, labels ...string)

const (
	counter = runtimeapi.MetricType_COUNTER
	gauge   = runtimeapi.MetricType_GAUGE
)

// table defines every series, for CRI and for Prometheus. The names, types and
// labels are cAdvisor's, and must stay so: dashboards depend on them.
var table = []series{
	seconds("cpu_usage_seconds_total", "CPU time used.", func(s *subject) uint64 { return s.CPUNanos }),
	seconds("cpu_user_seconds_total", "CPU time used in user mode.", func(s *subject) uint64 { return s.UserNanos }),
	seconds("cpu_system_seconds_total", "CPU time used in the kernel.", func(s *subject) uint64 { return s.SystemNanos }),
	one(ofCgroups, counter, "cpu_cfs_periods_total", "Periods of the CPU quota that have passed.", func(s *subject) uint64 { return s.Periods }),
	one(ofCgroups, counter, "cpu_cfs_throttled_periods_total", "Periods in which the CPU quota ran out.", func(s *subject) uint64 { return s.ThrottledPeriods }),
	seconds("cpu_cfs_throttled_seconds_total", "Time held back by the CPU quota.", func(s *subject) uint64 { return s.ThrottledNanos }),

	one(ofCgroups, gauge, "memory_usage_bytes", "All memory charged, page cache included.", func(s *subject) uint64 { return s.Memory }),
	one(ofCgroups, gauge, "memory_working_set_bytes", "Memory charged, less inactive page cache.", func(s *subject) uint64 { return s.WorkingSet() }),
	one(ofCgroups, gauge, "memory_max_usage_bytes", "The most memory ever charged.", func(s *subject) uint64 { return s.PeakMemory }),
	one(ofCgroups, gauge, "memory_rss", "Bytes of anonymous memory.", func(s *subject) uint64 { return s.RSS }),
	one(ofCgroups, gauge, "memory_cache", "Bytes of page cache.", func(s *subject) uint64 { return s.Cache }),
	one(ofCgroups, gauge, "memory_mapped_file", "Bytes of mapped files.", func(s *subject) uint64 { return s.MappedFile }),
	one(ofCgroups, gauge, "memory_kernel_usage", "Bytes of kernel memory.", func(s *subject) uint64 { return s.KernelMemory }),
	one(ofCgroups, gauge, "memory_swap", "Bytes in swap.", func(s *subject) uint64 { return s.Swap }),
	one(ofCgroups, counter, "memory_failcnt", "Times that memory use reached its limit.", func(s *subject) uint64 { return s.LimitHits }),
	many(ofCgroups, counter, "memory_failures_total", "Page faults, child cgroups included in both scopes.", []string{"failure_type", "scope"},
		func(s *subject, emit emit) {
			for _, scope := range []string{"container", "hierarchy"} {
				emit(float64(s.Faults), "pgfault", scope)
				emit(float64(s.MajorFaults), "pgmajfault", scope)
			}
		}),
	one(ofCgroups, counter, "oom_events_total", "Processes killed for lack of memory.", func(s *subject) uint64 { return s.OOMKills }),
	perPageSize("hugetlb_usage_bytes", "Huge pages in use.", func(h cgroup.HugepageUsage) uint64 { return h.Current }),
	perPageSize("hugetlb_max_usage_bytes", "The most huge pages ever in use; on cgroup v2, those in use now.", func(h cgroup.HugepageUsage) uint64 { return h.Peak }),

	seconds("pressure_cpu_waiting_seconds_total", "Time in which some tasks waited for CPU.", func(s *subject) uint64 { return s.pressures.CPU.Some.Nanos }),
	seconds("pressure_cpu_stalled_seconds_total", "Time in which all tasks waited for CPU.", func(s *subject) uint64 { return s.pressures.CPU.Full.Nanos }),
	seconds("pressure_memory_waiting_seconds_total", "Time in which some tasks waited for memory.", func(s *subject) uint64 { return s.pressures.Memory.Some.Nanos }),
	seconds("pressure_memory_stalled_seconds_total", "Time in which all tasks waited for memory.", func(s *subject) uint64 { return s.pressures.Memory.Full.Nanos }),
	seconds("pressure_io_waiting_seconds_total", "Time in which some tasks waited for IO.", func(s *subject) uint64 { return s.pressures.IO.Some.Nanos }),
	seconds("pressure_io_stalled_seconds_total", "Time in which all tasks waited for IO.", func(s *subject) uint64 { return s.pressures.IO.Full.Nanos }),

	ofLayerDisk("fs_usage_bytes", "Size of the writable layer, as last measured.", func(s *subject) uint64 { return s.layer.bytes }),
	ofLayerDisk("fs_limit_bytes", "Size of the disk that holds the writable layer.", func(s *subject) uint64 { return s.disk.bytes }),
	ofLayerDisk("fs_inodes_total", "Inodes on the disk that holds the writable layer.", func(s *subject) uint64 { return s.disk.inodes }),
	ofLayerDisk("fs_inodes_free", "Free inodes on the disk that holds the writable layer.", func(s *subject) uint64 { return s.disk.freeInodes }),
	perDisk("fs_reads_total", "Reads completed.", func(d cgroup.DiskIO) uint64 { return d.Reads }),
	perDisk("fs_writes_total", "Writes completed.", func(d cgroup.DiskIO) uint64 { return d.Writes }),
	perDisk("fs_reads_bytes_total", "Bytes read.", func(d cgroup.DiskIO) uint64 { return d.ReadBytes }),
	perDisk("fs_writes_bytes_total", "Bytes written.", func(d cgroup.DiskIO) uint64 { return d.WriteBytes }),
	many(ofCgroups, counter, "blkio_device_usage_total", "Bytes moved to or from a block device.", []string{"device", "major", "minor", "operation"},
		func(s *subject, emit emit) {
			for _, d := range s.Disks {
				device, major, minor := s.device(d.Major, d.Minor), strconv.FormatUint(d.Major, 10), strconv.FormatUint(d.Minor, 10)
				emit(float64(d.ReadBytes), device, major, minor, "Read")
				emit(float64(d.WriteBytes), device, major, minor, "Write")
			}
		}),

	perInterface("network_receive_bytes_total", "Bytes received.", func(n netInterface) uint64 { return n.received.bytes }),
	perInterface("network_receive_packets_total", "Packets received.", func(n netInterface) uint64 { return n.received.packets }),
	perInterface("network_receive_errors_total", "Errors in receiving.", func(n netInterface) uint64 { return n.received.errors }),
	perInterface("network_receive_packets_dropped_total", "Packets dropped in receiving.", func(n netInterface) uint64 { return n.received.dropped }),
	perInterface("network_transmit_bytes_total", "Bytes sent.", func(n netInterface) uint64 { return n.sent.bytes }),
	perInterface("network_transmit_packets_total", "Packets sent.", func(n netInterface) uint64 { return n.sent.packets }),
	perInterface("network_transmit_errors_total", "Errors in sending.", func(n netInterface) uint64 { return n.sent.errors }),
	perInterface("network_transmit_packets_dropped_total", "Packets dropped in sending.", func(n netInterface) uint64 { return n.sent.dropped }),

	one(ofContainers, gauge, "processes", "Processes running.", func(s *subject) uint64 { return s.processes }),
	one(ofCgroups, gauge, "threads", "Threads running.", func(s *subject) uint64 { return s.Threads }),
	one(ofCgroups, gauge, "threads_max", "The most threads allowed, or 0 for no limit.", func(s *subject) uint64 { return s.ThreadLimit }),
	one(ofContainers, gauge, "file_descriptors", "Open file descriptors.", func(s *subject) uint64 { return s.descriptors }),
	one(ofContainers, gauge, "sockets", "Open sockets.", func(s *subject) uint64 { return s.sockets }),
	many(ofContainers, gauge, "ulimits_soft", "Soft limits of the first process.", []string{"ulimit"},
		func(s *subject, emit emit) { emit(float64(s.openFilesLimit), "max_open_files") }),
	many(ofCgroups, gauge, "start_time_seconds", "When it started, in seconds since 1970.", nil,
		func(s *subject, emit emit) { emit(float64(s.startedAt.UnixMilli()) / 1e3) }),
	many(ofCgroups, gauge, "last_seen", "When its counters were read, in seconds since 1970.", nil,
		func(s *subject, emit emit) { emit(float64(s.at/1e6) / 1e3) }),

	one(ofContainers, gauge, "spec_cpu_shares", "CPU shares, as requested.", func(s *subject) uint64 { return uint64(max(s.resources.GetCpuShares(), 2)) }),
	one(ofContainers, gauge, "spec_cpu_quota", "CPU microseconds allowed in each period, or 0 for no limit.", func(s *subject) uint64 { return uint64(max(s.resources.GetCpuQuota(), 0)) }),
	one(ofContainers, gauge, "spec_cpu_period", "Microseconds in a period of the CPU quota.", func(s *subject) uint64 { return uint64(cmp.Or(max(s.resources.GetCpuPeriod(), 0), 100_000)) }),
	one(ofCgroups, gauge, "spec_memory_limit_bytes", "The memory limit, or 0 for none.", func(s *subject) uint64 { return cgroup.OrZero(s.MemoryLimit) }),
	one(ofCgroups, gauge, "spec_memory_swap_limit_bytes", "The limit on memory and swap together, or 0 for none.", (*subject).memoryAndSwapLimit),
	one(ofCgroups, gauge, "spec_memory_reservation_limit_bytes", "Memory protected from reclaim, or 0 for none.", func(s *subject) uint64 { return s.MemoryReservation }),
}

func many(scope scope, kind runtimeapi.MetricType, name, help string, labels []string, values func(*subject, emit)) series {
	return series{&runtimeapi.MetricDescriptor{Name: "container_" + name, Help: help, LabelKeys: slices.Concat(baseLabels, labels)}, scope, kind, values}
}

func one(scope scope, kind runtimeapi.MetricType, name, help string, value func(*subject) uint64) series {
	return many(scope, kind, name, help, nil, func(s *subject, emit emit) { emit(float64(value(s))) })
}

func seconds(name, help string, nanos func(*subject) uint64) series {
	return many(ofCgroups, counter, name, help, nil, func(s *subject, emit emit) { emit(float64(nanos(s)) / 1e9) })
}

func ofLayerDisk(name, help string, value func(*subject) uint64) series {
	return many(ofContainers, gauge, name, help, []string{"device"}, func(s *subject, emit emit) {
		emit(float64(value(s)), s.device(s.disk.major, s.disk.minor))
	})
}

func perDisk(name, help string, value func(cgroup.DiskIO) uint64) series {
	return many(ofCgroups, counter, name, help, []string{"device"}, func(s *subject, emit emit) {
		for _, d := range s.Disks {
			emit(float64(value(d)), s.device(d.Major, d.Minor))
		}
	})
}

func perPageSize(name, help string, value func(cgroup.HugepageUsage) uint64) series {
	return many(ofCgroups, gauge, name, help, []string{"pagesize"}, func(s *subject, emit emit) {
		for _, h := range s.Hugepages {
			emit(float64(value(h)), h.Size)
		}
	})
}

func perInterface(name, help string, value func(netInterface) uint64) series {
	return many(ofNetwork, counter, name, help, []string{"interface"}, func(s *subject, emit emit) {
		for _, n := range s.interfaces {
			emit(float64(value(n)), n.name)
		}
	})
}

func (s *subject) memoryAndSwapLimit() uint64 {
	if s.MemoryLimit == cgroup.Unlimited || s.SwapLimit == cgroup.Unlimited {
		return 0
	}
	return s.MemoryLimit + s.SwapLimit
}
