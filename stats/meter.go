package stats

import (
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/dockshim/dockshim/internal/host/cgroup"
)

// rateWindow is the least time that a CPU rate is averaged over, so that two
// callers who poll at nearly the same moment don't turn it into noise.
const rateWindow = time.Second

// A meter reads one cgroup and remembers enough to give its CPU rate.
type meter struct {
	host   *cgroup.Host
	id     string
	pid    int          // 0 for a pod's cgroup
	gvisor *gvisorMeter // asked in place of the cgroup, if it is set

	mu      sync.Mutex
	path    string
	reader  *cgroup.Reader
	retired bool
	// The rate is taken since older; newer takes its place once it is a window
	// old. A container begins with zero at its start. A pod's cgroup may be
	// older than its sandbox, and begins with no sample.
	older, newer cpuSample
}

type cpuSample struct {
	at    time.Time
	nanos uint64
}

// reading is a cgroup at one moment.
type reading struct {
	cgroup.Usage
	cgroup.Details  // only for a scrape
	path            string
	at              int64
	nanoCores       uint64
	hasRate         bool
	pressures       cgroup.Pressures
	hasPressures    bool
	inGVisor        bool
	gvisorProcesses uint64
}

// depth says how much of a reading is wanted. Each includes those before it.
type depth int

const (
	usageOnly depth = iota
	withPressures
	withDetails
)

// read fills r. Its error matches fs.ErrNotExist once the run is over.
func (m *meter) read(r *reading, wanted depth) error {
	if m == nil {
		return fs.ErrNotExist
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.retired {
		return fs.ErrNotExist
	}
	at, err := m.readNow(r, wanted)
	if err != nil {
		logUnreadable(err, m.id)
		return err
	}
	r.path, r.at = m.path, at.UnixNano()
	r.nanoCores, r.hasRate = m.rate(cpuSample{at, r.CPUNanos})
	if wanted >= withPressures && !r.inGVisor {
		r.pressures, r.hasPressures = m.reader.Pressures()
	}
	return nil
}

func (m *meter) readNow(r *reading, wanted depth) (time.Time, error) {
	if m.gvisor != nil {
		return m.gvisor.read(r)
	}
	if m.reader == nil {
		m.reader = m.host.Reader(m.path)
	}
	err := m.readCounters(r, wanted)
	if errors.Is(err, fs.ErrNotExist) && m.relocate() {
		err = m.readCounters(r, wanted)
	}
	return time.Now(), err
}

func (m *meter) readCounters(r *reading, wanted depth) (err error) {
	if wanted == withDetails {
		r.Usage, r.Details, err = m.reader.Details()
	} else {
		r.Usage, err = m.reader.Usage()
	}
	return err
}

// pids returns none once the run is over.
func (m *meter) pids() []int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.retired || m.reader == nil {
		return nil
	}
	pids, err := m.reader.Procs()
	logUnreadable(err, m.id)
	return pids
}

// relocate follows the process to a cgroup that is not where it was expected.
func (m *meter) relocate() bool {
	path, found := m.host.Locate(m.id, m.pid)
	if found {
		m.path, m.reader = path, m.host.Reader(path)
	}
	return found
}

func (m *meter) rate(now cpuSample) (nanoCores uint64, ok bool) {
	switch {
	case m.newer.at.IsZero():
		m.newer = now
	case now.nanos < m.newer.nanos: // the cgroup was made anew
		m.older, m.newer = cpuSample{}, now
	case now.at.Sub(m.newer.at) >= rateWindow:
		m.older, m.newer = m.newer, now
	}
	elapsed := now.at.Sub(m.older.at)
	if m.older.at.IsZero() || elapsed <= 0 {
		return 0, false
	}
	// A container's count includes its set-up, which came before its start.
	return uint64(float64(now.nanos-m.older.nanos) / max(elapsed, rateWindow).Seconds()), true
}

// retire releases the descriptors, without waiting for a read in progress.
func (m *meter) retire() {
	if m == nil {
		return
	}
	go func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.retired = true
		if m.reader != nil {
			m.reader.Close()
		}
	}()
}
