package monitored

import (
	"errors"
	"io/fs"
	"os"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

// editStore keeps each container's edits twice. The monitor reads those in /run, which takes them even when the disk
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

// Edits returns a container's, or nil if they can't be read.
func (l *Launcher) Edits(id string) *oci.Edits {
	edits, _ := l.edits.load(id)
	return edits
}
