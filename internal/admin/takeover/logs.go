package takeover

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Logs keeps the log of a container from cri-dockerd as that did: as a link to Docker's file.
// A prune would take that file. So at the exit its end is copied, and the link turns to the copy if Docker loses its own.
type Logs struct {
	Ours container.Logs // For all other containers.
	Dir  string         // The folder of the copies.
}

// maxCopy is the kubelet's usual limit on a log file. Docker's files may have none.
const maxCopy = 10 << 20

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
		return errors.Join(removeLink(before), os.RemoveAll(filepath.Join(l.Dir, before.ID)))
	case after == nil || !after.Adopted:
		return l.Ours.Settle(before, after)
	case after.Lost:
		return l.linkToCopy(after)
	case after.Running():
		return l.Follow(after)
	case before != nil && before.NeverStarted(): // Docker names the file only at the start.
		return errors.Join(l.Follow(after), l.copyEnd(after))
	}
	return l.copyEnd(after)
}

// removeLink removes only a link to the container's own log, and nothing else that may be at its path.
func removeLink(c *translate.Object) error {
	if target, _ := os.Readlink(c.Container.GetLogPath()); strings.Contains(target, c.ID) {
		return os.Remove(c.Container.GetLogPath())
	}
	return nil
}

func (l Logs) linkToCopy(c *translate.Object) error {
	link, saved := c.Container.GetLogPath(), filepath.Join(l.Dir, c.ID)
	if target, _ := os.Readlink(link); target == saved || !strings.Contains(target, c.ID) {
		return nil
	}
	if err := os.Remove(link); err != nil {
		return err
	}
	return os.Symlink(saved, link)
}

// copyEnd saves the last whole lines of an exited container's log, unless that was done after its exit.
func (l Logs) copyEnd(c *translate.Object) error {
	saved := filepath.Join(l.Dir, c.ID)
	if info, err := os.Stat(saved); !c.Exited() || err == nil && info.ModTime().UnixNano() >= c.FinishedAt {
		return nil
	}
	source, err := os.Open(c.JSONLogPath)
	if errors.Is(err, fs.ErrNotExist) { // It never started, or has another log driver.
		return nil
	} else if err != nil {
		return err
	}
	defer source.Close()
	_, seekErr := source.Seek(-maxCopy, io.SeekEnd) // That fails for a smaller file, which is copied whole.
	text, err := io.ReadAll(io.LimitReader(source, maxCopy))
	if seekErr == nil {
		_, text, _ = bytes.Cut(text, []byte("\n"))
	}
	if err = cmp.Or(err, os.MkdirAll(l.Dir, 0o700), os.WriteFile(saved+".new", text, 0o600)); err != nil {
		return errors.Join(err, os.RemoveAll(saved+".new"))
	}
	return os.Rename(saved+".new", saved)
}

// Reopen implements container.Logs.
func (l Logs) Reopen(ctx context.Context, c *translate.Object) error {
	if c.Adopted {
		// A new link to the same file would have the kubelet compress all of it every ten seconds.
		return fmt.Errorf("container %s is from cri-dockerd, and only Docker can rotate its log: %w", c.ID, errdefs.ErrFailedPrecondition)
	}
	return l.Ours.Reopen(ctx, c)
}
