package firewall

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker"
)

const (
	// checkInterval is how long a flush can cut pods off, and a rule that is appended to FORWARD can come after ours.
	checkInterval = 2 * time.Second
	// A sync is repeated soon after a failure or a change: Docker adds a network's rules before it lists the network.
	// Otherwise it is repeated seldom, for what a fingerprint misses.
	retryInterval, resyncInterval = 10 * time.Second, 5 * time.Minute
	// dockerTimeout is short because a pod may be waiting.
	dockerTimeout = 2 * time.Second
)

// Options are what a Keeper works with.
type Options struct {
	// Off has the rules removed, and not kept.
	Off bool
	// PodBridges is called at each check. It returns them in a fixed order.
	PodBridges func() []Bridge
	Docker     *docker.Client
}

// Keeper keeps our rules in each table that needs them.
type Keeper struct {
	options Options
	wake    chan struct{}

	mu   sync.Mutex
	next chan struct{} // Closed once the next check has ended.

	// The rest is Run's alone.
	kernel        kernel
	synced        observation
	syncAt        time.Time
	dockerBridges *[]string // Nil until Docker has named them.
	dockerManages bool      // Its chains have been seen, though a flush may have taken them since.
}

// observation is all that a check looks at.
type observation struct {
	fingerprints fingerprints
	pods         []Bridge
}

// New changes nothing. Run does.
func New(options Options) *Keeper {
	k := &Keeper{options: options, wake: make(chan struct{}, 1), next: make(chan struct{})}
	if options.Off {
		close(k.next)
	}
	return k
}

// Check asks for a check now. The channel is closed once that has ended, whether well or not.
func (k *Keeper) Check() <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	calls.Signal(k.wake)
	return k.next
}

// Run works until ctx ends. The rules stay after it, as the pods do.
func (k *Keeper) Run(ctx context.Context) error {
	if k.options.Off {
		if err := Remove(); err != nil {
			klog.ErrorS(err, "Cannot remove the firewall's rules for pods")
		}
		return nil
	}
	defer k.kernel.close()
	ticks := time.Tick(checkInterval)
	var lastProblem string
	for {
		k.mu.Lock()
		checked := k.next
		k.next = make(chan struct{})
		k.mu.Unlock()
		err := k.check(ctx)
		close(checked)
		// A fault is logged once, and not at each retry. That Docker is away is logged elsewhere.
		if err != nil && ctx.Err() == nil && !errdefs.IsUnavailable(err) && err.Error() != lastProblem {
			klog.ErrorS(err, "Cannot keep the firewall's rules for pods")
			lastProblem = err.Error()
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		case <-k.wake:
		}
	}
}

// check syncs if anything has changed. The fingerprints are from before the sync, so no change is ever missed.
func (k *Keeper) check(ctx context.Context) error {
	if k.options.Docker.Daemon() == nil { // No pod can start yet, and those that run have their rules.
		return nil
	}
	fingerprints, readErr := k.kernel.fingerprints()
	now := observation{fingerprints, k.options.PodBridges()}
	changed := !maps.Equal(now.fingerprints, k.synced.fingerprints) || !slices.Equal(now.pods, k.synced.pods)
	if !changed && time.Now().Before(k.syncAt) {
		return nil
	}
	err := errors.Join(readErr, k.sync(ctx, now))
	k.synced, k.syncAt = now, time.Now().Add(resyncInterval)
	if changed || err != nil {
		k.syncAt = time.Now().Add(retryInterval)
	}
	return err
}

// sync goes on to the other tables when one fails.
func (k *Keeper) sync(ctx context.Context, now observation) error {
	tables, errs := openTables(now.fingerprints)
	if !k.dockerManages {
		found, err := managedByDocker(tables)
		k.dockerManages, errs = found, errors.Join(errs, err)
	}
	for _, t := range tables {
		if err := k.syncTable(ctx, t, now.pods); err != nil {
			errs = errors.Join(errs, fmt.Errorf("%s: %w", t, err))
		}
	}
	return errs
}

// managedByDocker also goes by our own chain, which an earlier dockshim may have put back after a flush.
func managedByDocker(tables []table) (_ bool, errs error) {
	for _, t := range tables {
		for _, name := range []string{dockerChain, ownChain} {
			found, err := t.has(name)
			if found {
				return true, nil
			}
			errs = errors.Join(errs, err)
		}
	}
	return false, errs
}

func (k *Keeper) syncTable(ctx context.Context, t table, pods []Bridge) error {
	forward, err := t.read(forwardChain)
	switch {
	case err != nil:
		return err
	case !forward.drops || len(pods) == 0:
		return t.uninstall()
	case !k.dockerManages: // The policy is the operator's, and Docker's containers get nothing either.
		return nil
	}
	hasIsolationChain, err := t.has(isolationChain)
	if err != nil {
		return err
	}
	dockerErr := k.learnDockerBridges(ctx)
	if k.dockerBridges == nil { // No rule is safe to write without them.
		return dockerErr
	}
	return errors.Join(dockerErr, t.install(wantedRules(pods, *k.dockerBridges, hasIsolationChain), forward))
}

// learnDockerBridges keeps the last answer while Docker is away.
func (k *Keeper) learnDockerBridges(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, dockerTimeout)
	defer cancel()
	bridges, err := k.options.Docker.Bridges(ctx)
	if err != nil {
		return fmt.Errorf("ask Docker for its networks: %w", err)
	}
	k.dockerBridges = &bridges
	return nil
}
