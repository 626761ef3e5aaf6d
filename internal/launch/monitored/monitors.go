package monitored

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/crilog"
	"github.com/dockshim/dockshim/internal/agent/holder"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/host/proc"
	"github.com/dockshim/dockshim/internal/host/seclabel"
)

const (
	// startTimeout bounds the start of a monitor that nobody waits for.
	startTimeout = time.Minute
	// repairTimeout is how long a monitor gets to make its socket again.
	repairTimeout, repairPoll = 5 * time.Second, 10 * time.Millisecond
)

// Monitors starts the pods' monitors, and finds them again. Each ends by itself, after its pod's holder.
type Monitors struct {
	home     control.Home
	shelter  func(ctx context.Context, pid int) error
	starting calls.Locks // By socket.
	counters func() *crilog.Counters
}

// NewMonitors takes the function that moves a new monitor to where it outlives dockshim.
func NewMonitors(home control.Home, shelter func(ctx context.Context, pid int) error) *Monitors {
	return &Monitors{home: home, shelter: shelter, counters: sync.OnceValue(func() *crilog.Counters {
		_ = os.Mkdir(home.Sockets(), 0o700)
		counters, _ := crilog.ShareCounters(home.Counters()) // A node that can't have the file has no monitors either.
		return counters
	})}
}

// Counters are the totals of all monitors' logs.
func (m *Monitors) Counters() *crilog.Counters { return m.counters() }

// passNotesOn logs what the monitors have written since the last call. One that comes at just this moment is lost.
func (m *Monitors) passNotesOn() {
	notes, _ := os.ReadFile(m.home.Notes()) // There is none until a monitor has started.
	if len(notes) > 0 && os.Truncate(m.home.Notes(), 0) == nil {
		for line := range strings.Lines(string(notes)) {
			klog.ErrorS(nil, "A pod's monitor has trouble", "note", strings.TrimSpace(line))
		}
	}
}

// Prestart implements pod.Monitors. If it fails, the pod's first container tries again, and reports the cause.
func (m *Monitors) Prestart(podID string, holderPID int) {
	unlock := m.starting.Hold(m.home.Socket(podID))
	go func() {
		defer unlock()
		ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
		defer cancel()
		_ = m.start(ctx, podID, holderPID)
	}()
}

// Ensure starts the pod's monitor if it has none, as after one was killed.
func (m *Monitors) Ensure(ctx context.Context, podID string, holderPID int) error {
	return m.starting.With(ctx, m.home.Socket(podID), calls.Exclusive, func() error {
		client, err := m.find(ctx, podID)
		if err == nil {
			client.Close()
		} else if errors.Is(err, errNoMonitor) {
			err = m.start(ctx, podID, holderPID)
		}
		if err != nil {
			return fmt.Errorf("start the pod's monitor: %w", err)
		}
		return nil
	})
}

// Prune removes the sockets and fifos that a killed monitor or dockshim has left, once their pod is gone.
// The pods that are named are spared the question, which would wake their monitors.
func (m *Monitors) Prune(ctx context.Context, podIDs []string) (err error) {
	inUse := map[string]bool{}
	for _, id := range podIDs {
		inUse[m.home.Socket(id)] = true
	}
	for socket, files := range m.home.FilesBySocket() {
		if inUse[socket] {
			continue
		}
		err = errors.Join(err, m.starting.With(ctx, socket, calls.Exclusive, func() (err error) {
			if client, dialErr := control.Dial(ctx, socket); dialErr == nil {
				client.Close() // It may be a trial's.
			} else if isAbsent(dialErr) {
				for _, file := range files {
					err = errors.Join(err, os.RemoveAll(file))
				}
			}
			return err
		}))
	}
	return err
}

func isAbsent(dialErr error) bool {
	return errors.Is(dialErr, unix.ENOENT) || errors.Is(dialErr, unix.ECONNREFUSED)
}

var errNoMonitor = errors.New("the pod has no monitor")

// find has a monitor whose socket was cleaned away make it again.
func (m *Monitors) find(ctx context.Context, podID string) (*control.Client, error) {
	for deadline := time.Now().Add(repairTimeout); ; {
		client, err := control.Dial(ctx, m.home.Socket(podID))
		if !isAbsent(err) {
			return client, err
		}
		if !m.repair(podID) {
			return nil, errNoMonitor
		}
		if time.Now().After(deadline) || !calls.Sleep(ctx, repairPoll) {
			return nil, fmt.Errorf("the pod's monitor does not answer: %w", err)
		}
	}
}

// repair asks a pod's monitor to make its files again, and reports whether there is one.
func (m *Monitors) repair(podID string) bool {
	pids := m.Processes(podID)
	return len(pids) > 0 && unix.Kill(pids[0], unix.SIGHUP) == nil
}

// Processes searches /proc for a pod's monitor.
func (m *Monitors) Processes(podID string) []int {
	const kept = 15 // The kernel cuts a process's name.
	return slices.DeleteFunc(proc.Named(control.Name[:kept]), func(pid int) bool {
		return proc.Read(pid, "cmdline") != strings.Join(m.command(podID), "\x00")+"\x00"
	})
}

func (m *Monitors) command(podID string) []string {
	return []string{control.Name, string(m.home), podID}
}

// start listens for the monitor, so that nobody need wait until it is ready.
func (m *Monitors) start(ctx context.Context, podID string, holderPID int) error {
	holderFD, err := unix.PidfdOpen(holderPID, 0)
	if err != nil {
		return fmt.Errorf("the pod's holder has ended: %w", err)
	}
	defer unix.Close(holderFD)
	listener, err := seclabel.ListenAs(m.home.Program(), func() (*net.UnixListener, error) { return control.Listen(m.home.Socket(podID)) })
	if err != nil {
		return err
	}
	defer listener.Close()
	listening, listenErr := listener.File()
	notes, logErr := os.OpenFile(m.home.Notes(), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	waiting, proceed, pipeErr := os.Pipe()
	for _, file := range []*os.File{listening, notes, waiting, proceed} {
		defer file.Close()
	}
	var pid int
	if err = errors.Join(listenErr, logErr, pipeErr); err == nil {
		// In a session of its own, it gets no signal that is meant for dockshim's terminal or group.
		pid, err = syscall.ForkExec(m.home.Program(), m.command(podID), &syscall.ProcAttr{
			Dir: "/", Env: []string{"GOMAXPROCS=1"}, Sys: &syscall.SysProcAttr{Setsid: true},
			Files: []uintptr{waiting.Fd(), notes.Fd(), notes.Fd(), control.ListenerFD: listening.Fd(), control.HolderFD: uintptr(holderFD)},
		})
	}
	if err != nil {
		return errors.Join(err, os.Remove(m.home.Socket(podID)))
	}
	go reap(pid)
	if err := m.shelter(ctx, pid); err != nil {
		klog.ErrorS(err, "A pod's monitor stays in dockshim's cgroup", "pod", podID)
	}
	_, err = proceed.Write([]byte{0})
	return err
}

// reap waits on a pidfd, which takes no thread.
func reap(pid int) {
	if process, err := holder.Open(pid); err == nil {
		process.Wait()
	}
	_, _ = unix.Wait4(pid, nil, 0, nil)
}
