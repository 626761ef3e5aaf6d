package monitored

import (
	"context"
	"errors"
	"os"
	"time"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/core/container"
)

// trialGrace spares the edits of a trial, whose container belongs to no pod.
const trialGrace = 10 * time.Minute

// Upkeep repairs the containers that run, and removes the files of those that went while dockshim was away.
// Call it only while Docker is in touch, with a function that finds a container by its id.
func (l *Launcher) Upkeep(ctx context.Context, find func(id string) *container.Container, trialMayRun bool) (err error) {
	l.monitors.passNotesOn()
	backups, _ := os.ReadDir(string(l.edits.backup)) // A node without monitors has no such folder.
	for _, backup := range backups {
		if c := find(backup.Name()); c != nil && !c.Exited() {
			err = errors.Join(err, l.repair(ctx, c))
		}
	}
	gone, grace := func(id string) bool { return find(id) == nil }, time.Duration(0)
	if trialMayRun {
		grace = trialGrace
	}
	err = errors.Join(err, l.edits.backup.Prune(0, gone), l.edits.live.Prune(grace, gone))
	statuses := l.monitors.home.Statuses()
	for _, id := range statuses.IDs() {
		if gone(id) && !l.edits.live.Folder(id).Exists() {
			err = errors.Join(err, statuses.Remove(id))
		}
	}
	return err
}

// repair restores the files that have been cleaned away, and ends a container whose output nobody reads any more.
func (l *Launcher) repair(ctx context.Context, c *container.Container) error {
	folder := l.edits.live.Folder(c.ID)
	if !folder.HasEdits() {
		_, err := l.edits.load(c.ID)
		l.monitors.repair(c.PodID)
		return err
	}
	if c.Running() && control.RelayEnded(folder) {
		klog.InfoS("Killing a container", "id", c.ID, "reason", "its monitor was killed")
		return l.plain.Signal(ctx, c, "SIGKILL")
	}
	return nil
}
