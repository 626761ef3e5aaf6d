package image

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

const (
	// maxAccountsFile bounds /etc/passwd and /etc/group, which are an image's to fill with anything.
	maxAccountsFile = 4 << 20
	// Real ones are a few kilobytes. Larger ones are read anew each time, so that the cache stays small.
	maxCachedAccounts = 64 << 10
	// strayAfterCrash is how long Docker may take to finish a create that an earlier dockshim asked for.
	strayAfterCrash = 5 * time.Second
)

// Probes read images' files. Docker shows those only through a container, which is never started.
type Probes struct {
	engine *docker.Client
	store  *Store

	mu       sync.Mutex
	inUse    map[string]bool               // By container name.
	accounts map[string]translate.Accounts // By image id, so that an image is probed once.
	// Keep sweeping for leftover probe containers until this time. Zero means that none is expected.
	straysUntil time.Time
}

func (p *Probes) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

// Accounts returns an image's /etc/passwd and /etc/group.
func (p *Probes) Accounts(ctx context.Context, imageID string) (accounts translate.Accounts, err error) {
	err = p.store.locks.With(ctx, imageID, calls.Exclusive, func() error {
		var known bool
		if p.locked(func() { accounts, known = p.accounts[imageID] }); known {
			return nil
		}
		err := p.with(ctx, translate.ProbeSpec(imageID, rand.Text()), func(probeID string) (err error) {
			if accounts, err = p.readAccounts(ctx, probeID, "/etc"); err != nil || accounts.Passwd != nil || accounts.Group != nil {
				return err
			}
			etc, err := p.etcLink(ctx, imageID)
			if etc != "" {
				accounts, err = p.readAccounts(ctx, probeID, etc)
			}
			return err
		})
		if err == nil && len(accounts.Passwd)+len(accounts.Group) < maxCachedAccounts {
			p.locked(func() { p.accounts[imageID] = accounts })
		}
		return err
	})
	return accounts, err
}

func (p *Probes) readAccounts(ctx context.Context, probeID, folder string) (accounts translate.Accounts, err error) {
	if accounts.Passwd, err = p.store.engine.ReadFile(ctx, probeID, filepath.Join(folder, "passwd"), maxAccountsFile); err == nil {
		accounts.Group, err = p.store.engine.ReadFile(ctx, probeID, filepath.Join(folder, "group"), maxAccountsFile)
	}
	return accounts, err
}

// etcLink returns where an image's /etc leads, if it is a symbolic link. In a container, Docker covers
// such a link with a folder of its own. So the link is read from the image's layers, or from a mount of it.
func (p *Probes) etcLink(ctx context.Context, imageID string) (target string, err error) {
	if image := p.store.Known(imageID); image != nil && len(image.Layers) > 0 {
		return topmostLink(image.Layers, "etc"), nil
	} else if !p.engine.Daemon().ImageMounts {
		return "", nil
	}
	err = p.with(ctx, translate.ProbeSpec(imageID, rand.Text()).WithImageMount(), func(probeID string) (err error) {
		target, err = p.store.engine.LinkTarget(ctx, probeID, translate.ImageMountPath+"/etc")
		return err
	})
	if err != nil && ctx.Err() == nil { // Most images that come here have no accounts at all, and must still run.
		klog.ErrorS(err, "Cannot tell whether an image's /etc is a link", "image", imageID)
		return "", nil
	}
	return strings.TrimPrefix(target, translate.ImageMountPath), err
}

// topmostLink returns the absolute target of a name in the root, if the first layer that has the name has it as a link.
func topmostLink(layers []string, name string) string {
	for _, layer := range layers {
		target, err := os.Readlink(filepath.Join(layer, name))
		if err == nil {
			return filepath.Join("/", target)
		} else if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return ""
}

// HasFile reports whether a path exists in an image.
func (p *Probes) HasFile(ctx context.Context, imageID, path string) (found bool, err error) {
	err = p.with(ctx, translate.ProbeSpec(imageID, rand.Text()), func(probeID string) (err error) {
		found, err = p.store.engine.HasFile(ctx, probeID, filepath.Join("/", path))
		return err
	})
	return found, err
}

func (p *Probes) with(ctx context.Context, spec translate.Spec, look func(probeID string) error) error {
	return p.With(ctx, spec, func(id string) error {
		if err := look(id); err != nil {
			return err
		}
		// Docker answers for a probe that someone has pruned as it does for a missing file.
		_, err := p.engine.InspectContainer(ctx, id)
		if errdefs.IsNotFound(err) {
			return fmt.Errorf("container %s was removed while it showed the files of image %s: %w", spec.Name, spec.Config.Image, errdefs.ErrAborted)
		}
		return err
	})
}

// With creates a container that has a probe's name and label, lets use have it, and removes it, even after a crash.
func (p *Probes) With(ctx context.Context, spec translate.Spec, use func(id string) error) (err error) {
	var id string
	p.locked(func() { p.inUse[spec.Name] = true })
	defer p.locked(func() { delete(p.inUse, spec.Name) })
	defer calls.UndoUnless(ctx, new(false), spec.Name, func(ctx context.Context, name string) error {
		err := p.engine.RemoveContainer(ctx, name)
		if err != nil || id == "" { // Docker finishes a create that its caller gave up on.
			p.expectStrays(p.store.options.DockerTimeout)
		}
		return err
	})
	if id, err = p.engine.CreateContainer(ctx, spec.Name, spec.Config, spec.Host); err != nil {
		return err
	}
	return use(id)
}

func (p *Probes) expectStrays(period time.Duration) {
	p.locked(func() {
		if until := time.Now().Add(period); until.After(p.straysUntil) {
			p.straysUntil = until
		}
	})
}

// Sweep removes the probes that a crash or a failed call left behind, and forgets the images that are gone.
func (p *Probes) Sweep(ctx context.Context) error {
	var until time.Time
	p.locked(func() {
		maps.DeleteFunc(p.accounts, func(id string, _ translate.Accounts) bool { return p.store.Known(id) == nil })
		until, p.straysUntil = p.straysUntil, time.Time{}
	})
	if until.IsZero() {
		return nil
	}
	remaining := time.Until(until)
	summaries, err := p.engine.ListContainers(ctx, translate.ProbeLabel)
	for _, summary := range summaries {
		name, busy := nameOf(summary), false
		if p.locked(func() { busy = p.inUse[name] }); !busy && strings.HasPrefix(name, translate.ProbePrefix) {
			err = errors.Join(err, p.engine.RemoveContainer(ctx, summary.ID))
		}
	}
	if err != nil || remaining > 0 {
		p.expectStrays(time.Until(until))
	}
	return err
}
