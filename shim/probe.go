package shim

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/translate"
)

// maxAccountsFile bounds /etc/passwd and /etc/group, which are an image's to fill with anything.
const maxAccountsFile = 4 << 20

// probes tracks the containers that are made only to look into an image, and what they showed.
type probes struct {
	mu       sync.Mutex
	inUse    map[string]bool               // By name.
	accounts map[string]translate.Accounts // By image id, so that an image is probed once.
	// straysUntil is the last moment at which one may yet be left behind, or zero after a later sweep.
	straysUntil time.Time
}

func newProbes() *probes {
	return &probes{inUse: map[string]bool{}, accounts: map[string]translate.Accounts{}}
}

func (p *probes) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

// expectStrays keeps up the sweeps for a while: Docker finishes a create that its caller gave up on.
func (p *probes) expectStrays(period time.Duration) {
	p.locked(func() {
		if until := time.Now().Add(period); until.After(p.straysUntil) {
			p.straysUntil = until
		}
	})
}

func (s *service) withProbe(ctx context.Context, imageID string, look func(probeID string) error) error {
	spec := translate.ProbeSpec(imageID, rand.Text())
	s.probes.locked(func() { s.probes.inUse[spec.Name] = true })
	defer s.probes.locked(func() { delete(s.probes.inUse, spec.Name) })
	defer s.undo(ctx, spec.Name, func(ctx context.Context, name string) error {
		err := s.engine.RemoveContainer(ctx, name)
		if err != nil {
			s.probes.expectStrays(s.config.DockerTimeout)
		}
		return err
	})

	id, err := s.engine.CreateContainer(ctx, spec.Name, spec.Config, spec.Host)
	if err != nil {
		s.probes.expectStrays(s.config.DockerTimeout)
		return err
	}
	if err := look(id); err != nil {
		return err
	}
	// Docker answers for a probe that someone has pruned as it does for a missing file.
	if _, err = s.engine.InspectContainer(ctx, id); errdefs.IsNotFound(err) {
		return fmt.Errorf("container %s was removed while it showed the files of image %s: %w", spec.Name, imageID, errdefs.ErrAborted)
	}
	return err
}

// sweepProbes removes those that a crash or a failed call left behind.
func (s *service) sweepProbes(ctx context.Context) error {
	var until time.Time
	if s.probes.locked(func() { until, s.probes.straysUntil = s.probes.straysUntil, time.Time{} }); until.IsZero() {
		return nil
	}
	remaining := time.Until(until)
	summaries, err := s.engine.ListContainers(ctx, translate.ProbeLabel)
	for _, summary := range summaries {
		name, busy := strings.TrimPrefix(strings.Join(summary.Names, ","), "/"), false
		if s.probes.locked(func() { busy = s.probes.inUse[name] }); !busy && strings.HasPrefix(name, translate.ProbePrefix) {
			err = errors.Join(err, s.engine.RemoveContainer(ctx, summary.ID))
		}
	}
	if err != nil || remaining > 0 {
		s.probes.expectStrays(time.Until(until))
	}
	return err
}

func (s *service) accountsOf(ctx context.Context, imageID string) (accounts translate.Accounts, err error) {
	release, err := s.locks.Acquire(ctx, imageID, exclusive)
	if err != nil {
		return accounts, err
	}
	defer release()
	var known bool
	if s.probes.locked(func() { accounts, known = s.probes.accounts[imageID] }); known {
		return accounts, nil
	}
	err = s.withProbe(ctx, imageID, func(probeID string) (err error) {
		if accounts.Passwd, err = s.engine.ReadFile(ctx, probeID, "/etc/passwd", maxAccountsFile); err == nil {
			accounts.Group, err = s.engine.ReadFile(ctx, probeID, "/etc/group", maxAccountsFile)
		}
		return err
	})
	// Real ones are a few kilobytes. Larger ones are read anew each time, so the cache stays small.
	if err == nil && len(accounts.Passwd)+len(accounts.Group) < 64<<10 {
		s.probes.locked(func() { s.probes.accounts[imageID] = accounts })
	}
	return accounts, err
}

// forgetAccounts drops those of images that are gone.
func (s *service) forgetAccounts() {
	snapshot := s.mirror.LastKnown()
	s.probes.locked(func() {
		maps.DeleteFunc(s.probes.accounts, func(id string, _ translate.Accounts) bool { return snapshot.Image(id) == nil })
	})
}
