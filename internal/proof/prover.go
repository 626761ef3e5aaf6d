// Package proof finds out whether the hook works on this node, by starting a container through it.
//
// Nothing less would do. Docker accepts a runtime whose program is missing, and a runtime such as gVisor
// takes the same command line as runc but joins no namespace. Where the trial fails, pods get pause containers.
package proof

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/hook"
	"github.com/dockshim/dockshim/internal/image"
	"github.com/dockshim/dockshim/internal/node"
	"github.com/dockshim/dockshim/internal/pod"
	"github.com/dockshim/dockshim/internal/state"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	// retryAfter is when a failed trial of the default runtime is made again, as its cause may have been fixed.
	retryAfter = time.Minute
	// firstPatience is how long a report waits for the first trial since the node booted.
	firstPatience = 10 * time.Second
	// lastDir keeps each runtime's last proof, to report while a restarted dockshim makes its own.
	lastDir = hook.Dir + "/proofs"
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
	Options
	ctx  context.Context
	stop context.CancelFunc
	last *state.Store[*pb.HookProof] // Nil if it can't be opened: it only saves time.

	running sync.WaitGroup
	mu      sync.Mutex
	trials  map[string]*trial // By the runtime's command, since most nodes have several names for runc.
}

// trial is one attempt at a proof. The last two fields are set when done is closed.
type trial struct {
	node    *node.Node
	earlier *pb.HookProof
	retry   bool // The earlier one failed on this same Docker.
	done    chan struct{}
	proof   *pb.HookProof
	endedAt time.Time
}

// New makes no trial until one is needed.
func New(options Options) *Prover {
	p := &Prover{Options: options, trials: map[string]*trial{}}
	p.ctx, p.stop = context.WithCancel(context.Background())
	if options.Unwanted == nil {
		p.last, _ = state.Open[*pb.HookProof](lastDir)
	}
	return p
}

// Close returns once no trial is under way.
func (p *Prover) Close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.running.Wait()
}

// Prove returns what holds for a new pod on one of Docker's runtimes. Each connection to Docker gets a new trial.
func (p *Prover) Prove(ctx context.Context, runtime string) (*pb.HookProof, error) {
	t := p.trialOf(runtime)
	if t.failedBefore() {
		return t.earlier, nil
	}
	select {
	case <-t.done:
		return t.proof, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for the hook's trial: %w", context.Cause(ctx))
	}
}

// Latest is Prove for reports. While a trial runs, it returns the proof before that one, so that the kubelet
// doesn't see a feature go and come back. It returns nil if there is none in time.
func (p *Prover) Latest(ctx context.Context, runtime string) *pb.HookProof {
	t := p.trialOf(runtime)
	if !t.ended() && t.earlier != nil {
		return t.earlier
	}
	ctx, cancel := context.WithTimeout(ctx, firstPatience)
	defer cancel()
	proof, _ := p.Prove(ctx, runtime)
	return proof
}

// Begin starts the default runtime's trial, so that the first pod need not wait for all of it.
func (p *Prover) Begin() { p.trialOf(p.Node().DefaultRuntime) }

// Doubt has the trials made again, for when a container that should have reached the hook did not.
func (p *Prover) Doubt() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range p.trials {
		if t.ended() {
			t.node = nil
		}
	}
}

func (t *trial) ended() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// failedBefore is true during a retry, which no pod waits for.
func (t *trial) failedBefore() bool { return t.retry && !t.ended() }

func (p *Prover) trialOf(runtime string) *trial {
	n := p.Node()
	if refusal := p.refusal(n, runtime); refusal != nil {
		t := &trial{proof: refusal, done: make(chan struct{})}
		close(t.done)
		return t
	}
	key := strings.Join(n.Runtimes[runtime].Command, " ")
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.trials[key]
	t := &trial{node: n, done: make(chan struct{})}
	switch {
	case old == nil && p.last != nil:
		t.earlier, _ = p.last.Load(fileName(key))
	case old == nil:
	case !old.ended() && old.node == n:
		return old
	case !old.ended():
		t.earlier = old.earlier
	case old.node != n:
		t.earlier = old.proof
	case old.proof.GetDockerRuntime() != "" || runtime != n.DefaultRuntime || time.Since(old.endedAt) < retryAfter:
		return old
	default:
		t.earlier, t.retry = old.proof, true
	}
	p.trials[key] = t
	if p.ctx.Err() == nil {
		p.running.Go(func() { p.conclude(t, key, runtime, p.try(p.ctx, n, runtime)) })
	}
	return t
}

func (p *Prover) conclude(t *trial, key, runtime string, proof *pb.HookProof) {
	if p.ctx.Err() != nil {
		return // Its failure says nothing about the hook.
	}
	if proof.GetDockerRuntime() != "" {
		klog.InfoS("Pods need no pause container", "runtime", runtime, "userNamespaces", proof.GetUserNamespaces(), "problem", proof.GetUserNamespacesProblem())
	} else if !t.retry {
		klog.InfoS("Pods get pause containers", "runtime", runtime, "reason", proof.GetProblem())
	}
	if p.last != nil {
		_ = p.last.SaveLazily(fileName(key), proof)
	}
	t.proof, t.endedAt = proof, time.Now()
	close(t.done)
}

func fileName(command string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(command))) }
