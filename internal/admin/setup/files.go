package setup

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// ownFile is one that is dockshim's from its first byte to its last.
type ownFile struct {
	path    string
	content []byte
	mode    fs.FileMode
}

func (f ownFile) isInPlace() bool {
	have, err := os.ReadFile(f.path)
	return err == nil && bytes.Equal(have, f.content)
}

// planFiles adds one step for those of the files that are not in place.
func (p *Plan) planFiles(title string, files ...ownFile) {
	files = slices.DeleteFunc(files, ownFile.isInPlace)
	s := step{title: title, do: func(context.Context) error { return p.journal.write(files...) }}
	for _, f := range files {
		s.details = append(s.details, f.path)
	}
	if len(files) > 0 {
		p.steps = append(p.steps, s)
	}
}

func (j *Journal) write(files ...ownFile) error {
	for _, f := range files {
		if err := j.makeFolder(filepath.Dir(f.path)); err != nil {
			return err
		} else if err := j.noteMade(f.path); err != nil {
			return err
		} else if err := records.WriteFile(f.path, f.content, f.mode); err != nil {
			return err
		}
	}
	return nil
}

func (j *Journal) makeFolder(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if err := j.makeFolder(filepath.Dir(dir)); err != nil {
		return err
	} else if err := j.noteMade(dir); err != nil {
		return err
	}
	return errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)) // The umask may be strict.
}

func (j *Journal) noteMade(path string) error {
	return j.update(func(r *pb.SetupRecord) {
		if !slices.Contains(r.Made, path) {
			r.Made = append(r.Made, path)
		}
	})
}

// removeMade leaves a folder that holds something else by now.
func (j *Journal) removeMade() (err error) {
	for _, path := range slices.Backward(j.record.GetMade()) {
		if removeErr := records.RemoveFile(path); !errors.Is(removeErr, unix.ENOTEMPTY) {
			err = errors.Join(err, removeErr)
		}
	}
	return err
}
