// Package cadvisor lets the kubelet's own cAdvisor name Docker's containers, with no kubelet setting.
//
// cAdvisor has no handler for Docker. When a cgroup appears, it looks the id in its name up in containerd's
// k8s.io namespace: the record gives the labels, and the task gives the pid. So we keep a record, and a task
// that has no process of its own, for each sandbox and container that may have a cgroup.
//
//   - A cgroup that has no record when it appears stays nameless until the kubelet restarts. So a start waits for the record.
//   - cAdvisor waits 3 s for a task, and then drops the container's rows. So a task may come a moment after its
//     record, but a record must never stay without one.
//   - No failure here fails a pod, and no read waits for this package.
package cadvisor

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/stub"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/host/records"
)

const (
	// A start waits for its record until containerd has been silent for silenceTimeout. If it is only busy,
	// as when many pods start or end at once, the wait goes on up to busyTimeout.
	silenceTimeout, busyTimeout = time.Second, 5 * time.Second
	// linger is how long a record outlasts its process. A busy cAdvisor may only then get to its cgroup.
	linger = 30 * time.Second
)

// UsualSocket is where the kubelet's cAdvisor looks for containerd.
const UsualSocket = "/run/containerd/containerd.sock"

// Keeper keeps the records and tasks. It is safe for concurrent use.
type Keeper struct {
	program string
	scratch string // A folder from which programs may be run.
	entries entries
	tasks   taskServer
	locks   calls.Locks // By id.

	socket  atomic.Pointer[string]
	session atomic.Pointer[session]
	// stalled spares starts their wait until containerd answers again.
	stalled atomic.Bool
	// answers counts containerd's replies, which tell a busy one from a hung one.
	answers atomic.Uint64
	// tasksFail has starts wait for their task too, so that cAdvisor meets no record that is about to be withdrawn.
	tasksFail atomic.Bool

	connected, sweepWanted chan struct{}
}

// session is the work on one containerd.
type session struct {
	daemon *containerd
	ctx    context.Context
}

// New returns a Keeper whose tasks have containerd run the program, which must import package stub.
// With no program it makes no records, and removes those that it finds. The caretaker is started from the scratch folder.
func New(program, scratch string) *Keeper {
	k := &Keeper{program: program, scratch: scratch, connected: make(chan struct{}, 1), sweepWanted: make(chan struct{}, 1)}
	k.tasks = taskServer{entries: &k.entries, sweepWanted: k.sweepWanted}
	return k
}

// Set takes note of a sandbox or a container as it now is. It never blocks.
func (k *Keeper) Set(e Entry) {
	if k.program == "" {
		return
	}
	added, ended := k.entries.put(e)
	if added {
		k.syncSoon(e.ID)
	} else if ended {
		time.AfterFunc(linger, func() { k.remove(e.ID, Ended) })
	}
}

// Remove takes note that a sandbox or a container is gone. It never blocks.
func (k *Keeper) Remove(id string) { k.remove(id, Created) }

func (k *Keeper) remove(id string, reached Phase) {
	removed := k.entries.remove(id, reached)
	if removed {
		k.tasks.served.Delete(id)
		k.syncSoon(id)
	}
}

// AwaitRecord implements pod.Watcher. It gives up on a containerd that doesn't answer.
func (k *Keeper) AwaitRecord(ctx context.Context, id string) (made func()) {
	if e, known := k.entries.get(id); known && !k.stalled.Load() && !k.awaitRecord(ctx, e) && ctx.Err() == nil {
		k.stalled.Store(true)
		klog.InfoS("Not waiting for containerd: the kubelet's metrics may not name what starts until it answers", "id", id)
	}
	k.entries.setStarting(id, true)
	return func() { k.entries.setStarting(id, false) }
}

func (k *Keeper) awaitRecord(ctx context.Context, e slot) bool {
	for range busyTimeout / silenceTimeout {
		before := k.answers.Load()
		if e.recorded.wait(ctx, silenceTimeout) {
			return true
		} else if k.answers.Load() == before {
			break
		}
	}
	return false
}

// countAnswer makes a call to containerd. A refusal counts as a reply too.
func (k *Keeper) countAnswer(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, call grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := call(ctx, method, request, reply, conn, options...)
	if !unanswered(err) {
		k.answers.Add(1)
	}
	return err
}

// Connected says that Set has been told of all that exists, and names the socket of Docker's containerd. It never blocks.
func (k *Keeper) Connected(socket string) {
	k.socket.Store(&socket)
	calls.Signal(k.connected)
}

// Run does the work until ctx ends. It returns no error, since pods can do without it.
func (k *Keeper) Run(ctx context.Context) error {
	calls.Await(ctx, k.connected)
	for ctx.Err() == nil {
		if err := k.serve(ctx); err != nil {
			k.stalled.Store(true)
			klog.ErrorS(err, "Cannot keep records for the kubelet's cAdvisor")
			calls.Sleep(ctx, lastRetry)
		}
	}
	return nil
}

// serve lasts until ctx ends or Docker moves to another containerd.
func (k *Keeper) serve(ctx context.Context) error {
	inherited := takeOver(handoverSocket)
	defer closeAll(inherited)
	// A second dockshim on the machine would take the first one's records for leftovers.
	lock, err := records.Lock(stub.Dir)
	if err != nil {
		return fmt.Errorf("%s: %w", stub.Dir, err)
	}
	defer lock.Close()
	daemon, err := dial(*k.socket.Load(), grpc.WithUnaryInterceptor(k.countAnswer))
	if err != nil {
		return err
	}
	defer daemon.conn.Close()
	if k.program != "" {
		if err := records.Link(k.program, stub.Link); err != nil { // containerd may be running it for an earlier daemon's tasks.
			return err
		}
		server, err := listen(stub.Socket, k.tasks.methods(), inherited)
		if err != nil {
			return err
		}
		defer k.tasks.served.Change(func(served map[string]bool) { clear(served) })
		defer k.leave(ctx, daemon, server, lock)
	}
	closeAll(inherited) // The server has its own copies.

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go daemon.watch(ctx, func() { calls.Signal(k.sweepWanted) })
	s := &session{daemon, ctx}
	k.session.Store(s)
	defer k.session.Store(nil)
	go k.sweepLoop(s)
	for *k.socket.Load() == daemon.socket && calls.Await(ctx, k.connected) {
		calls.Signal(k.sweepWanted)
	}
	return nil
}
