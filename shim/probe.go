package shim

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dockshim/dockshim/internal/translate"
)

// maxAccountsFile bounds /etc/passwd and /etc/group, which are an image's to fill with anything.
const maxAccountsFile = 4 << 20

// probes tracks the containers that are made only to look into an image.
type probes struct {
	inUse sync.Map // By name.
	// straysUntil is the last moment at which one may yet be left behind, or nil after a later sweep.
	straysUntil atomic.Pointer[time.Time]
}

// expectStrays keeps up the sweeps for a while: Docker finishes a create that its caller gave up on.
func (p *probes) expectStrays(period time.Duration) {
	until := time.Now().Add(period)
	for {
		old := p.straysUntil.Load()
		if old != nil && old.After(until) || p.straysUntil.CompareAndSwap(old, &until) {
			return
		}
	}
}

// accountCache holds translate.Accounts by image id, so an image is probed once.
type accountCache struct {
	sync.Map
}

func (s *service) withProbe(ctx context.Context, imageID string, look func(probeID string) error) error {
	spec := translate.ProbeSpec(imageID, rand.Text())
	s.probes.inUse.Store(spec.Name, true)
	defer s.probes.inUse.Delete(spec.Name)

	id, err := s.engine.CreateContainer(ctx, spec.Name, spec.Config, spec.Host)
	if err != nil {
		s.probes.expectStrays(s.config.DockerTimeout)
	} else {
		err = look(id)
	}
	s.undo(ctx, spec.Name, func(ctx context.Context, name string) error {
		err := s.engine.RemoveContainer(ctx, name)
		if err != nil {
			s.probes.expectStrays(s.config.DockerTimeout)
		}
		return err
	})
	return err
}

// sweepProbes removes those that a crash or a failed call left behind.
func (s *service) sweepProbes(ctx context.Context) error {
	until, began := s.probes.straysUntil.Load(), time.Now()
	if until == nil {
		return nil
	}
	summaries, err := s.engine.ListContainers(ctx, translate.ProbeLabel)
	for _, summary := range summaries {
		name := strings.TrimPrefix(strings.Join(summary.Names, ","), "/")
		if _, busy := s.probes.inUse.Load(name); !busy && strings.HasPrefix(name, translate.ProbePrefix) {
			err = errors.Join(err, s.engine.RemoveContainer(ctx, summary.ID))
		}
	}
	if err == nil && began.After(*until) {
		s.probes.straysUntil.CompareAndSwap(until, nil)
	}
	return err
}

func (s *service) accountsOf(ctx context.Context, imageID string) (translate.Accounts, error) {
	release, err := s.locks.acquire(ctx, imageID, exclusive)
	if err != nil {
		return translate.Accounts{}, err
	}
	defer release()
	cached, _ := s.accounts.Load(imageID)
	accounts, known := cached.(translate.Accounts)
	if known {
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
		s.accounts.Store(imageID, accounts)
	}
	return accounts, err
}

// forgetAccounts drops those of images that are gone.
func (s *service) forgetAccounts() {
	for key := range s.accounts.Range {
		if id, _ := key.(string); s.mirror.LastKnown().Image(id) == nil {
			s.accounts.Delete(key)
		}
	}
}
