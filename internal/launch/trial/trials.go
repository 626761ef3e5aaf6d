// Package trial finds out whether monitors work on this node, by starting a container under one.
//
// Nothing less would do. Docker accepts a runtime whose program is missing, and one that takes runc's
// command line may join no namespace. Where the trial fails, pods get pause containers and no monitors.
//
//   - Each runtime is tried when Docker starts or is reloaded, and when the shim binary changes. New pods wait for that.
//   - A trial that fails, if only for user namespaces, is retried with backoff. No pod waits for a retry.
//   - A report reads the last result. It starts no trial and waits for none.
package trial

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	// othersTimeout is how long the other runtimes' first trials may keep the node waiting, once the default's has ended.
	othersTimeout = 3 * time.Second
	// resultsDir keeps each runtime's last result, to report while a restarted dockshim makes its own.
	resultsDir = oci.Dir + "/proofs"
)

// Options are what Trials works with.
type Options struct {
	Engine    *docker.Client
	Node      func() *node.Node
	Reader    Containers
	Processes Holders
	Monitors  Monitors
	Program   string // The shim binary.
	// Unwanted, if set, is the answer for every runtime.
	Unwanted *pb.TrialResult
}

// Trials is safe for concurrent use.
type Trials struct {
	node     func() *node.Node
	unwanted *pb.TrialResult
	try      tryFunc
	tester   *tester
	store    *records.Store[*pb.TrialResult] // Nil if it can't be opened: it only saves time.

	described   <-chan struct{}
	invalidated chan struct{}
	allKnown    chan struct{}
	markKnown   func() // Closes allKnown, once.

	ctx     context.Context // Ends with Run.
	stop    context.CancelFunc
	running sync.WaitGroup
	begun   atomic.Bool

	mu       sync.Mutex
	series   map[string]*series         // By keyOf.
	results  map[string]*pb.TrialResult // By keyOf.
	reported map[string]*pb.TrialResult // By handler.
}

// tryFunc makes one trial. It fails only if Docker is away or ctx has ended, which says nothing of the runtime.
type tryFunc func(ctx context.Context, n *node.Node, runtime string) (outcome, error)

// New makes no trial until Begin.
func New(options Options) *Trials {
	tester := &tester{
		engine: options.Engine, containers: options.Reader, holders: options.Processes, monitors: options.Monitors,
		home: control.NodeHome, edits: oci.NodeStore, program: options.Program,
	}
	t := newTrials(options.Node, options.Engine.Described(), options.Unwanted, tester.try, resultsDir)
	t.tester = tester
	return t
}

func newTrials(n func() *node.Node, described <-chan struct{}, unwanted *pb.TrialResult, try tryFunc, dir string) *Trials {
	t := &Trials{
		node: n, described: described, unwanted: unwanted, try: try, invalidated: make(chan struct{}, 1), allKnown: make(chan struct{}),
		series: map[string]*series{}, results: records.Peek[*pb.TrialResult](dir), reported: map[string]*pb.TrialResult{},
	}
	t.ctx, t.stop = context.WithCancel(context.Background())
	t.markKnown = sync.OnceFunc(func() { close(t.allKnown) })
	if unwanted == nil {
		t.store, _ = records.Open[*pb.TrialResult](dir)
	}
	return t
}

// keyOf goes by a runtime's command, since most nodes have several names for runc. It is a file's name too.
func keyOf(n *node.Node, runtime string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(n.Runtimes[standIn(n, runtime)].Command, " "))))
}

// Begin starts the trials. Call it once the holders and edits that an earlier dockshim left have been tidied.
func (t *Trials) Begin() {
	t.begun.Store(true)
	t.review()
}

// Run keeps the results current until ctx ends. It returns once no trial is under way.
func (t *Trials) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		select {
		case <-t.described:
			t.review()
		case <-t.invalidated:
			t.review()
		case <-ctx.Done():
		}
	}
	t.mu.Lock()
	t.stop()
	t.mu.Unlock()
	t.running.Wait()
	return nil
}

// Invalidate is for when a container that should have reached our shim binary did not. Docker refuses starts for
// many other reasons, so the trials are repeated only if our programs have changed.
func (t *Trials) Invalidate() { calls.Signal(t.invalidated) }

// Await returns what holds for a new pod on one of Docker's runtimes.
func (t *Trials) Await(ctx context.Context, runtime string) (*pb.TrialResult, error) {
	for {
		n, current := t.review()
		if refusal := t.refusal(n, runtime); refusal != nil {
			return refusal, nil
		}
		s := current[keyOf(n, runtime)]
		if s == nil {
			return nil, fmt.Errorf("dockshim is starting or stopping: %w", errdefs.ErrUnavailable)
		}
		select {
		case <-s.concluded:
			return fromStandIn(n, runtime, t.resultOf(s)), nil
		case <-s.retired:
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for the trial of the runtime %q: %w", runtime, context.Cause(ctx))
		}
	}
}

func (t *Trials) resultOf(s *series) *pb.TrialResult {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.results[s.key]
}

// Latest is Await for reports, and returns nil before a handler's first result. One that has just been given
// another runtime keeps its last answer until that has been tried, so that no feature goes and comes back.
func (t *Trials) Latest(n *node.Node, handler string) *pb.TrialResult {
	runtime, _ := n.Runtime("", handler)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reported[handler] = cmp.Or(t.lookUp(n, runtime), t.reported[handler])
	return t.reported[handler]
}

// Known is closed once Latest has its first answers. Before that, the kubelet would take a feature that has
// not been tried yet for one that is missing. Only the default runtime can hold it up for long.
func (t *Trials) Known() <-chan struct{} { return t.allKnown }

// refusal is the answer where no trial is needed to know that pods can have no monitor.
func (t *Trials) refusal(n *node.Node, runtime string) *pb.TrialResult {
	return cmp.Or(t.unwanted, Unsupported(n, runtime))
}

// lookUp needs the lock.
func (t *Trials) lookUp(n *node.Node, runtime string) *pb.TrialResult {
	return cmp.Or(t.refusal(n, runtime), fromStandIn(n, runtime, t.results[keyOf(n, runtime)]))
}

// review replaces each series whose grounds have changed, and returns those of the node as it is now.
func (t *Trials) review() (*node.Node, map[string]*series) {
	changed := t.withChangedPrograms()
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.node()
	if !t.begun.Load() || t.ctx.Err() != nil {
		return n, nil
	}
	for key, s := range t.series {
		if s.node.Daemon != n.Daemon || changed[s] {
			close(s.retired)
			delete(t.series, key)
		}
	}
	for _, runtime := range append([]string{n.PodsDefault()}, slices.Sorted(maps.Keys(n.Runtimes))...) {
		key := keyOf(n, runtime)
		if t.series[key] == nil && t.refusal(n, runtime) == nil {
			s := &series{key: key, node: n, runtime: standIn(n, runtime), concluded: make(chan struct{}), retired: make(chan struct{})}
			t.series[key] = s
			t.running.Go(func() { t.pursue(s) })
		}
	}
	t.markIfKnown(n)
	return n, maps.Clone(t.series)
}

// withChangedPrograms looks at the disk without the lock.
func (t *Trials) withChangedPrograms() map[*series]bool {
	used, changed := map[*series]programs{}, map[*series]bool{}
	t.mu.Lock()
	for _, s := range t.series {
		used[s] = s.programs
	}
	t.mu.Unlock()
	for s, programs := range used {
		changed[s] = programs.changed()
	}
	return changed
}

// markIfKnown needs the lock.
func (t *Trials) markIfKnown(n *node.Node) {
	if t.lookUp(n, n.PodsDefault()) == nil {
		return
	}
	for runtime := range n.Runtimes {
		if t.lookUp(n, runtime) == nil {
			time.AfterFunc(othersTimeout, t.markKnown)
			return
		}
	}
	t.markKnown()
}
