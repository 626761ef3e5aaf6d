package trial

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/internal/host/proc"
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
	var monitors []int
	if edits, err := t.edits.Folder(id).Load(); err == nil {
		monitors = t.monitors.Processes(edits.PodID)
	}
	// Without its edits the container can't start, and plain runc cleans up after it.
	_ = t.edits.Folder(id).Remove()
	// The shim goes too. Docker tries to delete a task only once, and would leave the shim for ever if that failed.
	killed := shimFamily(id, monitors).Kill()
	ctx, cancel := context.WithTimeout(context.Background(), abortInterval)
	defer cancel()
	// A runtime that is killed halfway leaves a cgroup that no record names.
	err := n.Cgroups.Destroy(ctx, cgroup.HolderCgroup{Driver: n.Driver, ID: id})
	klog.InfoS("Ended an unfinished trial", "id", id, "processes", killed, "err", err)
}

// shimFamily is a container's monitor, the shim that containerd may have started for it, and their descendants. Both adopt orphans,
// so none is missed. It is looked for only once, since containerd cleans up after it with a like command.
func shimFamily(id string, monitors []int) proc.Family {
	shims := slices.DeleteFunc(proc.Named("containerd-shim"), func(pid int) bool { return proc.ArgsOf(pid).Flag("id") != id })
	return proc.Family{
		Candidates: proc.All,
		Includes: func(stat procfs.ProcStat, parentIncluded bool) bool {
			return parentIncluded || slices.Contains(shims, stat.PID) || slices.Contains(monitors, stat.PID)
		},
	}
}

// AbortLeftovers ends the trials of a dockshim that was killed. Call it before their holders and edits are tidied:
// without those a start that is still under way fails, and Docker may then abandon its shim.
func (t *Trials) AbortLeftovers() {
	ctx, cancel := context.WithTimeout(t.ctx, abortInterval)
	defer cancel()
	summaries, _ := t.tester.engine.ListContainers(ctx, translate.TransientLabel) // If Docker is away, so are its starts.
	for _, summary := range summaries {
		if strings.HasSuffix(summary.Command, wrapper.TrialArg) && strings.HasPrefix(docker.NameOf(summary), translate.TransientPrefix) {
			t.tester.abort(t.node(), summary.ID)
		}
	}
}
