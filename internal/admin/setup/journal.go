package setup

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// The place is fixed, so that reset needs no flag to find it.
const journalDir, journalID = "/var/lib/dockshim/setup", "record"

// Journal is what setup has done on this node.
type Journal struct {
	dir    string
	record *pb.SetupRecord
}

// ReadJournal changes nothing. The journal is empty where setup has never run.
func ReadJournal() (*Journal, error) { return readJournal(journalDir) }

func readJournal(dir string) (*Journal, error) {
	record, found := records.Peek[*pb.SetupRecord](dir)[journalID]
	if found && record == nil {
		return nil, fmt.Errorf("cannot read %s, which says what setup has changed: delete it to go on, and undo those changes by hand", filepath.Join(dir, journalID))
	}
	return &Journal{dir: dir, record: cmp.Or(record, &pb.SetupRecord{})}, nil
}

// Found reports whether there is anything to undo.
func (j *Journal) Found() bool { return exists(j.dir) }

// update returns once the change would survive a power cut.
func (j *Journal) update(change func(*pb.SetupRecord)) error {
	store, err := records.Open[*pb.SetupRecord](j.dir)
	if err != nil {
		return err
	}
	change(j.record)
	return store.Save(journalID, j.record)
}

func (j *Journal) remove() error {
	j.record = &pb.SetupRecord{}
	err := os.RemoveAll(j.dir)
	_ = unix.Rmdir(filepath.Dir(j.dir)) // It stays if it holds anything else.
	return err
}
