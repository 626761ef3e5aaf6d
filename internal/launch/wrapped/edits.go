package wrapped

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/core/container"
)

// trialGrace spares the edits of a trial, whose container belongs to no pod.
const trialGrace = 10 * time.Minute

// editStore keeps each container's edits twice. The wrapper reads those in /run, which takes them even when the disk
// is full. Those in the state folder replace any that someone has cleaned away.
type editStore struct{ live, backup oci.Store }

func (s editStore) save(id string, edits *oci.Edits) error {
	if err := s.live.Folder(id).Save(edits); err != nil {
		return err
	}
	if err := s.backup.Folder(id).Save(edits); err != nil {
		klog.ErrorS(err, "Cannot back up a container's edits", "id", id)
		_ = os.RemoveAll(string(s.backup.Folder(id))) // Older ones must not come back.
	}
	return nil
}

func (s editStore) load(id string) (*oci.Edits, error) {
	edits, err := s.live.Folder(id).Load()
	if !errors.Is(err, fs.ErrNotExist) {
		return edits, err
	}
	edits, backupErr := s.backup.Folder(id).Load()
	if backupErr != nil {
		return nil, err
	}
	klog.InfoS("Restoring a container's edits from the state folder", "id", id)
	return edits, s.live.Folder(id).Restore(edits)
}

// remove takes the backup first, so that nothing is restored from it meanwhile.
func (s editStore) remove(id string) error {
	return errors.Join(s.backup.Folder(id).Remove(), s.live.Folder(id).Remove())
}

// Upkeep restores the edits that have been cleaned away, and removes those of containers that went while dockshim
// was away. Call it only while Docker is in touch, with a function that finds a container by its id.
func (l *Launcher) Upkeep(find func(id string) *container.Container, trialMayRun bool) (err error) {
	backups, _ := os.ReadDir(string(l.edits.backup)) // A node without the wrapper has no such folder.
	for _, backup := range backups {
		if c := find(backup.Name()); c != nil && !c.Exited() && !l.edits.live.Folder(c.ID).HasEdits() {
			_, loadErr := l.edits.load(c.ID)
			err = errors.Join(err, loadErr)
		}
	}
	gone, grace := func(id string) bool { return find(id) == nil }, time.Duration(0)
	if trialMayRun {
		grace = trialGrace
	}
	return errors.Join(err, l.edits.backup.Prune(0, gone), l.edits.live.Prune(grace, gone))
}
