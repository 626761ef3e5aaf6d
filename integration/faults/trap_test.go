//go:build integration

package faults

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

// A trap holds dockshim at one step.
type trap struct {
	hit  <-chan struct{}
	lift func()
}

func (p trap) await(t *testing.T) {
	t.Helper()
	select {
	case <-p.hit:
	case <-time.After(testnode.Timeout):
		t.Fatal("dockshim never came to the trap")
	}
}

// atRequest is a trap at the next request on a route.
func atRequest(route string, do dockertest.Action) func(*testing.T, *rig) trap {
	return func(_ *testing.T, r *rig) trap {
		fault := r.Inject(dockertest.Fault{Route: route, Nth: 1, Do: do})
		return trap{fault.Hit(), fault.Lift}
	}
}

// atOpen is a trap for steps that make no request. The kernel holds dockshim the nth time that it opens a path
// which matches. It covers the node's own /run and cgroup mounts, and the sandboxes' records.
func atOpen(nth int, pattern string) func(*testing.T, *rig) trap {
	return func(t *testing.T, r *rig) trap {
		fd, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK)
		if err != nil {
			t.Fatalf("this test needs fanotify's permission events: %v", err)
		}
		events, hit := os.NewFile(uintptr(fd), "fanotify"), make(chan struct{})
		var answering sync.WaitGroup
		lift := func() { _ = events.Close(); answering.Wait() } // Closing allows all that is held.
		t.Cleanup(lift)
		pid, wanted, seen := node.Shim.PID(), regexp.MustCompile(pattern), 0
		answering.Go(func() {
			answerOpens(events, func(opener int, path string) bool {
				// Under systemd, dockshim waits while systemd moves the holder for it.
				onItsBehalf := testnode.GuestIsNode() && opener == 1 && strings.HasSuffix(path, "/cgroup.procs")
				if (opener != pid && !onItsBehalf) || !wanted.MatchString(path) {
					return true
				}
				seen++
				if seen == nth {
					close(hit)
				}
				return seen < nth
			})
		})
		testnode.Must(t, unix.FanotifyMark(fd, unix.FAN_MARK_ADD, unix.FAN_OPEN_PERM|unix.FAN_EVENT_ON_CHILD, unix.AT_FDCWD, r.stateDir+"/sandboxes"))
		for _, point := range mountPoints(t) {
			if point == "/run" || strings.HasPrefix(point, cgroupRoot) {
				testnode.Must(t, unix.FanotifyMark(fd, unix.FAN_MARK_ADD|unix.FAN_MARK_MOUNT, unix.FAN_OPEN_PERM, unix.AT_FDCWD, point))
			}
		}
		return trap{hit, lift}
	}
}

// answerOpens leaves an open that is not allowed without an answer. It returns when events is closed.
func answerOpens(events *os.File, allow func(pid int, path string) bool) {
	for {
		var event unix.FanotifyEventMetadata
		err := binary.Read(events, binary.NativeEndian, &event)
		if errors.Is(err, os.ErrClosed) {
			return
		} else if err != nil { // The file has gone, and the kernel has answered for us.
			continue
		}
		if path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", event.Fd)); allow(int(event.Pid), path) {
			_ = binary.Write(events, binary.NativeEndian, unix.FanotifyResponse{Fd: event.Fd, Response: unix.FAN_ALLOW})
		} else {
			defer unix.Close(int(event.Fd)) // An answer names its event by this number, so no other may have it.
			continue
		}
		_ = unix.Close(int(event.Fd))
	}
}
