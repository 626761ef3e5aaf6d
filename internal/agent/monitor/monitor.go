//go:build linux

// Package monitor is the one process of ours in each pod. It is the parent of the pod's containers, and to containerd their shim.
//
// It writes each container's log and saves its exit, and needs no daemon for either.
//
//   - A container never waits for dockshim, dockerd or containerd.
//   - Its log is whole before its exit is saved, and its exit is saved before anyone is told.
//   - Memory is bounded, whatever a container prints. A silent stream holds no buffer, and an idle monitor no timer.
//
// Docker 20.10 can't name a shim. There the monitor only stands between a container's stdio and containerd's own shim.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v2"
	"github.com/containerd/log"
	"github.com/containerd/ttrpc"
	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/crilog"
	"github.com/dockshim/dockshim/internal/agent/holder"
)

const (
	// quietTime is how long after its last work the monitor gives memory back.
	quietTime = 2 * time.Second
	// smallSize is the memory below which a collection would cost more than it frees, for the collector's own tables.
	smallSize = 2100 << 10
	// leaveDelay lets containerd finish with a task that it has just deleted.
	leaveDelay = 50 * time.Millisecond
)

// monitor is the state of the process.
type monitor struct {
	home     control.Home
	socket   string
	server   *ttrpc.Server
	counters *crilog.Counters
	children children
	ooms     oomLedger
	trim     *time.Timer

	streams table[*streams] // By container id.
	tasks   table[*task]    // By container id.
	execs   table[*exec]    // By exec id.
}

// Run is the monitor's role. It returns once the pod has ended, and all its containers have been dealt with.
func Run(home control.Home, podID string) error {
	// The runtimes that we start must inherit none of this.
	unix.CloseOnExec(control.ListenerFD)
	unix.CloseOnExec(control.HolderFD)
	_ = os.Unsetenv("GOMAXPROCS")
	_ = log.SetLevel("panic") // ttrpc would note each caller that goes away.

	m := &monitor{home: home, socket: home.Socket(podID), trim: time.AfterFunc(quietTime, giveMemoryBack)}
	m.counters, _ = crilog.ShareCounters(home.Counters()) // Pods can do without a metric.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGTERM)
	if err := m.children.adopt(); err != nil {
		return err
	}
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
		return nil // dockshim was killed before it had moved us out of its own cgroup.
	}
	if err := m.serve(); err != nil {
		return err
	}
	defer os.Remove(m.socket)
	m.awaitEnd(signals)
	return nil
}

func (m *monitor) serve() error {
	inherited := os.NewFile(control.ListenerFD, m.socket)
	defer inherited.Close()
	listener, err := net.FileListener(inherited)
	if err != nil {
		return err
	}
	m.server, err = ttrpc.NewServer(ttrpc.WithServerHandshaker(ttrpc.UnixSocketRequireSameUser()), ttrpc.WithUnaryServerInterceptor(m.trimAfter))
	if err != nil {
		return err
	}
	taskapi.RegisterTTRPCTaskService(m.server, taskService{m})
	control.RegisterControlService(m.server, controlService{m})
	go m.accept(listener)
	return nil
}

func (m *monitor) accept(listener net.Listener) {
	if err := m.server.Serve(context.Background(), listener); !errors.Is(err, ttrpc.ErrServerClosed) {
		fmt.Fprintln(os.Stderr, m.socket+":", err)
	}
}

func (m *monitor) trimAfter(ctx context.Context, decode ttrpc.Unmarshaler, _ *ttrpc.UnaryServerInfo, method ttrpc.Method) (any, error) {
	defer m.trim.Reset(quietTime)
	return method(ctx, decode)
}

func giveMemoryBack() {
	var total, resident, shared int // In pages.
	text, _ := os.ReadFile("/proc/self/statm")
	if _, err := fmt.Sscan(string(text), &total, &resident, &shared); err != nil || (resident-shared)*os.Getpagesize() > smallSize {
		debug.FreeOSMemory()
	}
}

// awaitEnd returns when nothing is left to do, after the pod's holder has ended or the node has begun to shut down.
func (m *monitor) awaitEnd(signals <-chan os.Signal) {
	podEnded := make(chan struct{})
	go func() {
		holder.FromPidfd(control.HolderFD).Wait()
		close(podEnded)
	}()
	var look <-chan time.Time
	for delay, shuttingDown, wasIdle := leaveDelay, false, false; ; {
		select {
		case <-podEnded:
			podEnded = nil
		case s := <-signals:
			if s == unix.SIGHUP {
				m.repair()
				continue
			}
			shuttingDown = true // containerd may have stopped already, and would then never delete a task.
		case <-look:
		}
		idle := m.streams.empty() && m.execs.empty() && (m.tasks.empty() || shuttingDown && m.allEnded())
		if idle && wasIdle {
			return
		}
		wasIdle, delay = idle, min(2*delay, time.Second)
		if idle {
			delay = leaveDelay
		}
		look = time.After(delay)
	}
}

func (m *monitor) allEnded() bool {
	for _, t := range m.tasks.all() {
		if !isClosed(t.first.ended) {
			return false
		}
	}
	return true
}

// repair is dockshim's way to say that our files have been cleaned away.
func (m *monitor) repair() {
	if _, err := os.Lstat(m.socket); err != nil {
		if listener, err := control.Listen(m.socket); err == nil {
			go m.accept(listener)
		}
	}
	for _, t := range m.tasks.all() {
		t.saveAgain()
	}
}
