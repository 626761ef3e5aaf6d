package trial

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/node"
)

// How a trial ends when its runtime hangs. Docker can neither stop nor remove a container whose start has not
// returned, and giving up on the call would leave the runtime's processes for ever. So we kill them, and the start fails.

const (
	// stopGrace lets a healthy trial finish when dockshim stops.
	stopGrace = 2 * time.Second
	// abortInterval is enough for Docker to clean up after an abort, unless something hangs again.
	abortInterval = 5 * time.Second
)

// watchdog aborts one container of a trial that takes too long.
type watchdog struct {
	// ctx is for the calls to Docker about that container. It ends only after the abort, as a cancelled
	// start has containerd kill the runtime and lose track of its children.
	ctx    context.Context
	cancel context.CancelFunc
	done   chan struct{}
	fired  atomic.Bool
}

func newWatchdog(ctx context.Context) *watchdog {
	w := &watchdog{done: make(chan struct{})}
	w.ctx, w.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return w
}

// watch aborts the container once the timeout has passed or ctx has ended, and goes on until release.
func (w *watchdog) watch(ctx context.Context, timeout time.Duration, abort func()) {
	deadline := time.NewTimer(timeout)
	defer deadline.Stop()
	for stopping := ctx.Done(); ; {
		select {
		case <-w.done:
			return
		case <-stopping:
			stopping = nil
			deadline.Reset(stopGrace)
		case <-deadline.C:
			w.fired.Store(true)
			abort()
			w.cancel()
			deadline.Reset(abortInterval)
		}
	}
}

func (w *watchdog) release() {
	close(w.done)
	w.cancel()
}

// abort ends all that a runtime has started for a trial's container.
func (t *tester) abort(n *node.Node, id string) {
	// Without its edits the wrapper refuses to start the container, and has plain runc clean up after it.
	_ = t.edits.Folder(id).Remove()
	pids := belowShim(id)
	for _, pid := range pids {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
	ctx, cancel := context.WithTimeout(context.Background(), abortInterval)
	defer cancel()
	// A runtime that is killed halfway leaves a cgroup that no record names.
	err := n.Cgroups.Destroy(ctx, cgroup.HolderCgroup{Driver: n.Driver, ID: id})
	klog.InfoS("Ended an unfinished trial of the runc wrapper", "id", id, "processes", len(pids), "err", err)
}

// belowShim lists the descendants of the shim that containerd started for a container, parents first.
// The shim adopts orphans, so none is missed.
func belowShim(id string) []int {
	var shims []int
	children := map[int][]int{}
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		stat, err := process.Stat()
		if err != nil {
			continue // It has ended.
		}
		children[stat.PPID] = append(children[stat.PPID], process.PID)
		if !strings.HasPrefix(stat.Comm, "containerd-shim") {
			continue
		}
		args, _ := process.CmdLine()
		if i := slices.Index(args, id); i > 0 && args[i-1] == "-id" {
			shims = append(shims, process.PID)
		}
	}
	family := shims
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i]]...)
	}
	return family[len(shims):]
}

// watchLeftovers is for the trials of a dockshim that was killed. Upkeep removes them unless they hang, so they get
// the time that any trial has. To kill a healthy runtime amid its delete would leave its shim running for ever.
func (t *tester) watchLeftovers(ctx context.Context, n *node.Node) {
	leftovers := t.list(ctx)
	if len(leftovers) == 0 {
		return
	}
	time.AfterFunc(t.timeout(), func() {
		for _, id := range t.list(context.WithoutCancel(ctx)) {
			if slices.Contains(leftovers, id) {
				t.abort(n, id)
			}
		}
	})
}

// list returns the ids of the trials' containers.
func (t *tester) list(ctx context.Context) (ids []string) {
	ctx, cancel := context.WithTimeout(ctx, abortInterval)
	defer cancel()
	summaries, _ := t.engine.ListContainers(ctx, translate.TransientLabel) // If Docker is away, the trial will say so.
	for _, summary := range summaries {
		if summary.Command == "/"+wrapper.TrialName && strings.HasPrefix(strings.Join(summary.Names, ","), "/"+translate.TransientPrefix) {
			ids = append(ids, summary.ID)
		}
	}
	return ids
}
