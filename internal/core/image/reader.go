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
	// leftoverAfterCrash is how long Docker may take to finish a create that an earlier dockshim asked for.
	leftoverAfterCrash = 5 * time.Second
)

// Reader reads images' files. Docker shows those only through a container, which is never started.
type Reader struct {
	engine *docker.Client
	store  *Store

	inUse    calls.Map[string, bool]               // By container name.
	accounts calls.Map[string, translate.Accounts] // By image id, so that an image is read once.

	mu sync.Mutex
	// Keep sweeping for leftover transient containers until this time. Zero means that none is expected.
	leftoversUntil time.Time
}

// Accounts returns an image's /etc/passwd and /etc/group.
func (r *Reader) Accounts(ctx context.Context, imageID string) (accounts translate.Accounts, err error) {
	unlock, err := r.store.locks.Lock(ctx, imageID, calls.Exclusive)
	if err != nil {
		return accounts, err
	}
	defer unlock()
	if cached, known := r.accounts.Lookup(imageID); known {
		return cached, nil
	}
	err = r.with(ctx, translate.TransientSpec(imageID, rand.Text()), func(id string) (err error) {
		if accounts, err = r.readAccounts(ctx, id, "/etc"); err != nil || accounts.Passwd != nil || accounts.Group != nil {
			return err
		}
		etc, err := r.etcLink(ctx, imageID)
		if etc != "" {
			accounts, err = r.readAccounts(ctx, id, etc)
		}
		return err
	})
	if err == nil && len(accounts.Passwd)+len(accounts.Group) < maxCachedAccounts {
		r.accounts.Set(imageID, accounts)
	}
	return accounts, err
}

func (r *Reader) readAccounts(ctx context.Context, id, folder string) (accounts translate.Accounts, err error) {
	if accounts.Passwd, err = r.engine.ReadFile(ctx, id, filepath.Join(folder, "passwd"), maxAccountsFile); err == nil {
		accounts.Group, err = r.engine.ReadFile(ctx, id, filepath.Join(folder, "group"), maxAccountsFile)
	}
	return accounts, err
}

// etcLink returns where an image's /etc leads, if it is a symbolic link. In a container, Docker covers
// such a link with a folder of its own. So the link is read from the image's layers, or from a mount of it.
func (r *Reader) etcLink(ctx context.Context, imageID string) (target string, err error) {
	if image := r.store.Known(imageID); image != nil && len(image.Layers) > 0 {
		return topmostLink(image.Layers, "etc"), nil
	} else if !r.engine.Daemon().ImageMounts {
		return "", nil
	}
	err = r.with(ctx, translate.TransientSpec(imageID, rand.Text()).WithImageMount(), func(id string) (err error) {
		target, err = r.engine.LinkTarget(ctx, id, translate.ImageMountPath+"/etc")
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
func (r *Reader) HasFile(ctx context.Context, imageID, path string) (found bool, err error) {
	err = r.with(ctx, translate.TransientSpec(imageID, rand.Text()), func(id string) (err error) {
		found, err = r.engine.HasFile(ctx, id, filepath.Join("/", path))
		return err
	})
	return found, err
}

func (r *Reader) with(ctx context.Context, spec translate.Spec, look func(id string) error) error {
	return r.With(ctx, spec, func(id string) error {
		if err := look(id); err != nil {
			return err
		}
		// Docker answers for a container that someone has pruned as it does for a missing file.
		_, err := r.engine.InspectContainer(ctx, id)
		if errdefs.IsNotFound(err) {
			return fmt.Errorf("container %s was removed while it showed the files of image %s: %w", spec.Name, spec.Config.Image, errdefs.ErrAborted)
		}
		return err
	})
}

// With creates a transient container, lets use have it, and removes it, even after a crash.
func (r *Reader) With(ctx context.Context, spec translate.Spec, use func(id string) error) (err error) {
	var id string
	r.inUse.Set(spec.Name, true)
	defer r.inUse.Delete(spec.Name)
	defer calls.UndoUnless(ctx, new(false), spec.Name, func(ctx context.Context, name string) error {
		err := r.engine.RemoveContainer(ctx, name)
		if err != nil || id == "" { // Docker finishes a create that its caller gave up on.
			r.expectLeftovers(r.engine.Timeout())
		}
		return err
	})
	if id, err = r.engine.CreateContainer(ctx, spec.Name, spec.Config, spec.Host, spec.Platform); err != nil {
		return err
	}
	return use(id)
}

func (r *Reader) expectLeftovers(period time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if until := time.Now().Add(period); until.After(r.leftoversUntil) {
		r.leftoversUntil = until
	}
}

// Sweep removes the transient containers that a crash or a failed call left behind, and forgets the images that are gone.
func (r *Reader) Sweep(ctx context.Context) error {
	r.accounts.Change(func(cached map[string]translate.Accounts) {
		maps.DeleteFunc(cached, func(id string, _ translate.Accounts) bool { return r.store.Known(id) == nil })
	})
	r.mu.Lock()
	until := r.leftoversUntil
	r.leftoversUntil = time.Time{}
	r.mu.Unlock()
	if until.IsZero() {
		return nil
	}
	remaining := time.Until(until)
	summaries, err := r.engine.ListContainers(ctx, translate.TransientLabel)
	for _, summary := range summaries {
		if name := docker.NameOf(summary); !r.inUse.Get(name) && strings.HasPrefix(name, translate.TransientPrefix) {
			err = errors.Join(err, r.engine.RemoveContainer(ctx, summary.ID))
		}
	}
	if err != nil || remaining > 0 {
		r.expectLeftovers(time.Until(until))
	}
	return err
}
