// Package trial finds out whether the hook works on this node, by starting a container through it.
//
// Nothing less would do. Docker accepts a runtime whose program is missing, and one that takes runc's
// command line may join no namespace. Where the trial fails, pods get pause containers.
//
//   - Each runtime is tried when Docker starts or is reloaded, and when the hook's programs change. New pods wait for that.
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
	"time"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	// othersTimeout is how long the other runtimes' first trials may keep the node waiting, once the default's has ended.
	othersTimeout = 3 * time.Second
	// proofsDir keeps each runtime's last proof, to report while a restarted dockshim makes its own.
	proofsDir = oci.Dir + "/proofs"
)

// Options are what a Prover works with.
type Options struct {
	Engine    *docker.Client
	Node      func() *node.Node
	Probes    *image.Probes
	Processes *pod.Processes
	// Unwanted, if set, is the answer for every runtime.
	Unwanted *pb.HookProof
}

// Prover is safe for concurrent use.
type Prover struct {
	node     func() *node.Node
	unwanted *pb.HookProof
	try      tryFunc
	store    *records.Store[*pb.HookProof] // Nil if it can't be opened: it only saves time.

	described <-chan struct{}
	doubted   chan struct{}
	settled   chan struct{}
	settle    func() // Closes settled, once.

	ctx     context.Context // Ends with Run.
	stop    context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	begun    bool
	series   map[string]*series       // By keyOf.
	proofs   map[string]*pb.HookProof // By keyOf.
	reported map[string]*pb.HookProof // By handler.
}

// tryFunc makes one trial. It fails only if Docker is away or ctx has ended, which says nothing of the hook.
type tryFunc func(ctx context.Context, n *node.Node, runtime string) (outcome, error)

// New makes no trial until Begin.
func New(options Options) *Prover {
	trials := &trials{engine: options.Engine, probes: options.Probes, processes: options.Processes}
	return newProver(options.Node, options.Engine.Described(), options.Unwanted, trials.try, proofsDir)
}

func newProver(n func() *node.Node, described <-chan struct{}, unwanted *pb.HookProof, try tryFunc, dir string) *Prover {
	p := &Prover{
		node: n, described: described, unwanted: unwanted, try: try, doubted: make(chan struct{}, 1), settled: make(chan struct{}),
		series: map[string]*series{}, proofs: records.Peek[*pb.HookProof](dir), reported: map[string]*pb.HookProof{},
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.settle = sync.OnceFunc(func() { close(p.settled) })
	if unwanted == nil {
		p.store, _ = records.Open[*pb.HookProof](dir)
	}
	return p
}

// keyOf goes by a runtime's command, since most nodes have several names for runc. It is a file's name too.
func keyOf(n *node.Node, runtime string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(n.Runtimes[runtime].Command, " "))))
}

// Begin starts the trials. Call it once the holders and edits that an earlier dockshim left have been tidied.
func (p *Prover) Begin() {
	p.mu.Lock()
	p.begun = true
	p.mu.Unlock()
	p.review()
}

// Run keeps the proofs current until ctx ends. It returns once no trial is under way.
func (p *Prover) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		select {
		case <-p.described:
			p.review()
		case <-p.doubted:
			p.review()
		case <-ctx.Done():
		}
	}
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.running.Wait()
	return nil
}

// Doubt is for when a container that should have reached the hook did not. Docker refuses starts for
// many other reasons, so the trials are repeated only if the hook's programs have changed.
func (p *Prover) Doubt() { calls.Signal(p.doubted) }

// Prove returns what holds for a new pod on one of Docker's runtimes.
func (p *Prover) Prove(ctx context.Context, runtime string) (*pb.HookProof, error) {
	for {
		n, current := p.review()
		if refusal := p.refusal(n, runtime); refusal != nil {
			return refusal, nil
		}
		s := current[keyOf(n, runtime)]
		if s == nil {
			return nil, fmt.Errorf("dockshim is starting or stopping: %w", errdefs.ErrUnavailable)
		}
		select {
		case <-s.concluded:
			return p.proofOf(s), nil
		case <-s.retired:
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for the hook's trial with the runtime %q: %w", runtime, context.Cause(ctx))
		}
	}
}

func (p *Prover) proofOf(s *series) *pb.HookProof {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.proofs[s.key]
}

// Latest is Prove for reports, and returns nil before a handler's first result. One that has just been given
// another runtime keeps its last answer until that has been tried, so that no feature goes and comes back.
func (p *Prover) Latest(n *node.Node, handler string) *pb.HookProof {
	runtime, _ := n.Runtime("", handler)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reported[handler] = cmp.Or(p.known(n, runtime), p.reported[handler])
	return p.reported[handler]
}

// Settled is closed once Latest has its first answers. Before that, the kubelet would take a feature that has
// not been tried yet for one that is missing. Only the default runtime can hold it up for long.
func (p *Prover) Settled() <-chan struct{} { return p.settled }

// refusal is the answer where no trial is needed to know that the hook can't be used.
func (p *Prover) refusal(n *node.Node, runtime string) *pb.HookProof {
	return cmp.Or(p.unwanted, Obstacle(n, runtime))
}

// known needs the lock.
func (p *Prover) known(n *node.Node, runtime string) *pb.HookProof {
	return cmp.Or(p.refusal(n, runtime), p.proofs[keyOf(n, runtime)])
}

// review replaces each series whose grounds have changed, and returns those of the node as it is now.
func (p *Prover) review() (*node.Node, map[string]*series) {
	changed := p.withChangedPrograms()
	p.mu.Lock()
	defer p.mu.Unlock()
	n := p.node()
	if !p.begun || p.ctx.Err() != nil {
		return n, nil
	}
	for key, s := range p.series {
		if s.node.Daemon != n.Daemon || changed[s] {
			close(s.retired)
			delete(p.series, key)
		}
	}
	for _, runtime := range append([]string{n.DefaultRuntime}, slices.Sorted(maps.Keys(n.Runtimes))...) {
		key := keyOf(n, runtime)
		if p.series[key] == nil && p.refusal(n, runtime) == nil {
			s := &series{key: key, node: n, runtime: runtime, concluded: make(chan struct{}), retired: make(chan struct{})}
			p.series[key] = s
			p.running.Go(func() { p.pursue(s) })
		}
	}
	p.settleIfKnown(n)
	return n, maps.Clone(p.series)
}

// withChangedPrograms looks at the disk without the lock.
func (p *Prover) withChangedPrograms() map[*series]bool {
	used, changed := map[*series]programs{}, map[*series]bool{}
	p.mu.Lock()
	for _, s := range p.series {
		used[s] = s.programs
	}
	p.mu.Unlock()
	for s, programs := range used {
		changed[s] = programs.changed()
	}
	return changed
}

// settleIfKnown needs the lock.
func (p *Prover) settleIfKnown(n *node.Node) {
	if p.known(n, n.DefaultRuntime) == nil {
		return
	}
	for runtime := range n.Runtimes {
		if p.known(n, runtime) == nil {
			time.AfterFunc(othersTimeout, p.settle)
			return
		}
	}
	p.settle()
}
