package logcopy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// maxCopy is the kubelet's usual limit on a log file. Docker's files may have none.
const maxCopy = 10 << 20

// link keeps the log of a container from cri-dockerd as that did: as a link to Docker's file.
func link(c *translate.Object) error {
	link := c.Container.GetLogPath()
	if !filepath.IsAbs(link) || c.JSONLogPath == "" {
		return nil
	}
	if err := os.Symlink(c.JSONLogPath, link); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("link the log: %w", err)
	}
	return nil
}

// updateLink copies the log's end at the exit, and turns the link to the copy if a prune takes Docker's file.
func (l *Logs) updateLink(before, after *translate.Object) error {
	switch {
	case after == nil:
		return errors.Join(removeLink(before), os.RemoveAll(filepath.Join(l.copies, before.ID)))
	case after.Lost:
		return l.linkToCopy(after)
	case after.Running():
		return link(after)
	case before != nil && before.NeverStarted(): // Docker names the file only at the start.
		return errors.Join(link(after), l.copyEnd(after))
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

func (l *Logs) linkToCopy(c *translate.Object) error {
	link, saved := c.Container.GetLogPath(), filepath.Join(l.copies, c.ID)
	if target, _ := os.Readlink(link); target == saved || !strings.Contains(target, c.ID) {
		return nil
	}
	if err := os.Remove(link); err != nil {
		return err
	}
	return os.Symlink(saved, link)
}

// copyEnd saves the last whole lines of an exited container's log, unless that was done after its exit.
func (l *Logs) copyEnd(c *translate.Object) error {
	saved := filepath.Join(l.copies, c.ID)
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
	if err = cmp.Or(err, os.MkdirAll(l.copies, 0o700), os.WriteFile(saved+".new", text, 0o600)); err != nil {
		return errors.Join(err, os.RemoveAll(saved+".new"))
	}
	return os.Rename(saved+".new", saved)
}
