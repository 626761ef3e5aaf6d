//go:build linux

package monitor

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A container's cgroup counts its OOM kills. But systemd removes that cgroup as soon as it is empty, and on a busy
// node it gets there first. For a container that died of SIGKILL, the count is then found another way.

const (
	killedCode = 128 + int32(unix.SIGKILL)
	// removalDelay is enough for the kernel to tell of a cgroup's removal.
	removalDelay = 100 * time.Millisecond
	// togetherTime is how close two containers' ends must be for one kill to be blamed on both.
	togetherTime = time.Second
)

// oomKills fails if the cgroup is gone. On cgroup v2 it includes those below, even after they have gone.
func (c cgroup) oomKills() (kills int, err error) {
	file := "memory.oom_control"
	if unified() {
		file = "memory.events"
	}
	text, err := os.ReadFile(filepath.Join(c.dir(), file))
	if err == nil {
		_, count, _ := strings.Cut(string(text), "oom_kill ")
		_, err = fmt.Sscan(count, &kills)
	}
	return kills, err
}

// oomLedger knows whose the OOM kills in the pod's cgroup are.
type oomLedger struct {
	mu        sync.Mutex
	running   map[cgroup]bool
	explained map[cgroup]int // By parent: the kills from before we came, and those of containers that have ended.
}

// open comes before a container's start.
func (l *oomLedger) open(c cgroup) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running == nil {
		l.running, l.explained = map[cgroup]bool{}, map[cgroup]int{}
	}
	if _, known := l.explained[c.parent()]; !known {
		l.explained[c.parent()], _ = c.parent().oomKills()
	}
}

// watch follows the start. It returns the function to call at the exit.
func (l *oomLedger) watch(c cgroup) (oomKilled func(exit) bool) {
	if !unified() {
		return watchV1(c)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running[c] = true
	return func(e exit) bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.running, c)
		if kills, err := c.oomKills(); err == nil {
			l.explained[c.parent()] += kills
			return kills > 0
		}
		unexplained := l.unexplained(c.parent())
		if unexplained > 0 {
			upTo := l.explained[c.parent()] + unexplained
			time.AfterFunc(togetherTime, func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.explained[c.parent()] = max(l.explained[c.parent()], upTo)
			})
		}
		return unexplained > 0 && e.code == killedCode
	}
}

func (l *oomLedger) unexplained(parent cgroup) int {
	kills, _ := parent.oomKills()
	for c := range l.running {
		if own, err := c.oomKills(); err == nil && c.parent() == parent {
			kills -= own
		}
	}
	return kills - l.explained[parent]
}

// watchV1 has the kernel count the cgroup's OOMs in an eventfd. It adds one more when the cgroup is removed.
func watchV1(c cgroup) (oomKilled func(exit) bool) {
	events, _ := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK) // If any of this fails, the cgroup's own count is all there is.
	watched, _ := unix.Open(filepath.Join(c.dir(), "memory.oom_control"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	_ = os.WriteFile(filepath.Join(c.dir(), "cgroup.event_control"), fmt.Append(nil, events, watched), 0)
	_ = unix.Close(watched)
	return func(e exit) bool {
		defer unix.Close(events)
		if kills, err := c.oomKills(); err == nil || e.code != killedCode {
			return kills > 0
		}
		time.Sleep(removalDelay)
		var count [8]byte
		_, _ = unix.Read(events, count[:])
		return binary.NativeEndian.Uint64(count[:]) > 1
	}
}
