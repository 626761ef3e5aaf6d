package legacy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/container"
	"github.com/dockshim/dockshim/internal/translate"
)

// Logs keeps the log of a container from cri-dockerd as that did: as a link to Docker's file.
type Logs struct {
	Ours container.Logs // For all other containers.
}

// Follow implements container.Logs.
func (l Logs) Follow(c *translate.Object) error {
	if !c.Adopted {
		return l.Ours.Follow(c)
	}
	link := c.Container.GetLogPath()
	if !filepath.IsAbs(link) || c.JSONLogPath == "" {
		return nil
	}
	if err := os.Symlink(c.JSONLogPath, link); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("link the log: %w", err)
	}
	return nil
}

// Settle implements container.Logs.
func (l Logs) Settle(before, after *translate.Object) error {
	switch {
	case after == nil && before.Adopted:
		// Only a link that has lost its file is removed, and nothing else that may be at its path.
		if target, _ := os.Readlink(before.Container.GetLogPath()); strings.Contains(target, before.ID) {
			return os.Remove(before.Container.GetLogPath())
		}
	case after == nil || !after.Adopted:
		return l.Ours.Settle(before, after)
	case after.Running() || before != nil && before.NeverStarted(): // Docker names the file only at the start.
		return l.Follow(after)
	}
	return nil
}

// Reopen implements container.Logs.
func (l Logs) Reopen(ctx context.Context, c *translate.Object) error {
	if c.Adopted {
		// A new link to the same file would have the kubelet compress all of it every ten seconds.
		return fmt.Errorf("container %s is from cri-dockerd, and only Docker can rotate its log: %w", c.ID, errdefs.ErrFailedPrecondition)
	}
	return l.Ours.Reopen(ctx, c)
}
