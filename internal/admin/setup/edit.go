package setup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/dockshim/dockshim/internal/host/records"
	"github.com/dockshim/dockshim/internal/host/textfile"
	pb "github.com/dockshim/dockshim/proto"
)

// backupSuffix marks the copy of a file as setup first found it.
const backupSuffix = ".before-dockshim"

// document is a config file that is someone else's, of which we change only some keys. Values are JSON, and "" is none.
type document interface {
	get(key string) string
	set(key, value string) error
	text() ([]byte, error)
}

// readDocument takes a missing file for an empty one.
func readDocument(path string, syntax pb.EditedFile_Syntax) (document, error) {
	text, err := textfile.Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	doc, err := parseDocument(text, syntax)
	if err != nil {
		return nil, fmt.Errorf("%s is left alone, as it cannot be parsed: %w", path, err)
	}
	return doc, nil
}

func parseDocument(text []byte, syntax pb.EditedFile_Syntax) (document, error) {
	if syntax == pb.EditedFile_JSON {
		return parseJSON(text)
	}
	return parseYAML(text)
}

// planEdit adds a step that sets those of the keys that have another value.
func (p *Plan) planEdit(path string, syntax pb.EditedFile_Syntax, values map[string]string) error {
	doc, err := readDocument(path, syntax)
	if err != nil {
		return err
	}
	maps.DeleteFunc(values, func(key, value string) bool { return doc.get(key) == value })
	if len(values) == 0 {
		return nil
	}
	s := step{title: "Create " + path, foreign: path != ConfigFile, do: func(context.Context) error { return p.journal.edit(path, syntax, values) }}
	if exists(path) {
		s.title = "Change " + path + ", with a backup in " + filepath.Base(path) + backupSuffix
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		line := key + ": " + values[key]
		if old := doc.get(key); old != "" {
			line += ", in place of " + old
		}
		if err := doc.set(key, values[key]); err != nil {
			return fmt.Errorf("%s is left alone: %w", path, err)
		}
		s.details = append(s.details, line)
	}
	p.steps = append(p.steps, s)
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// edit reads the file again, since the operator may have changed it while reading the plan.
func (j *Journal) edit(path string, syntax pb.EditedFile_Syntax, values map[string]string) error {
	doc, err := readDocument(path, syntax)
	if err != nil {
		return err
	} else if err := j.makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	file := j.record.GetEdited()[path]
	if len(file.GetKeys()) == 0 { // The file is still as we found it.
		file = &pb.EditedFile{Syntax: syntax, Existed: exists(path), Keys: map[string]*pb.EditedKey{}}
		if err := j.noteEdited(path, file); err != nil {
			return err
		} else if err := backUp(path); err != nil {
			return err
		}
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		edited := cmp.Or(file.Keys[key], &pb.EditedKey{Before: doc.get(key)})
		edited.After, file.Keys[key] = values[key], edited
		if err := doc.set(key, values[key]); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	if err := j.noteEdited(path, file); err != nil {
		return err
	}
	return writeDocument(path, doc)
}

func (j *Journal) noteEdited(path string, file *pb.EditedFile) error {
	return j.update(func(r *pb.SetupRecord) {
		if r.Edited == nil {
			r.Edited = map[string]*pb.EditedFile{}
		}
		r.Edited[path] = file
	})
}

// backUp makes a copy that only root can read, as a config may hold a proxy's password.
func backUp(path string) error {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return records.RemoveFile(path + backupSuffix)
	} else if err != nil {
		return err
	}
	return records.WriteFile(path+backupSuffix, content, 0o600)
}

func writeDocument(path string, doc document) error {
	text, err := doc.text()
	if err != nil {
		return err
	}
	return records.RewriteFile(path, text)
}

// revert takes back each key that still has the value that we gave it. If nobody has changed anything else, the file is
// again what it was, byte for byte. Otherwise their changes stay, and so does the backup.
func revert(path string, file *pb.EditedFile) error {
	if len(file.GetKeys()) == 0 {
		return records.RemoveFile(path + backupSuffix)
	} else if !exists(path) {
		return records.RemoveFile(path) // It may be half made.
	}
	doc, err := readDocument(path, file.GetSyntax())
	if err != nil {
		return err
	}
	changed := false
	for key, edited := range file.GetKeys() {
		if doc.get(key) == edited.GetAfter() && !isNeeded(doc, key) {
			changed = true
			if err := doc.set(key, edited.GetBefore()); err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	switch backup := path + backupSuffix; {
	case !file.GetExisted() && saysTheSame(doc, backup, file.GetSyntax()):
		return records.RemoveFile(path)
	case exists(backup) && saysTheSame(doc, backup, file.GetSyntax()):
		original, err := os.ReadFile(backup)
		if err != nil {
			return err
		} else if err := records.RewriteFile(path, original); err != nil {
			return err
		}
		return records.RemoveFile(backup)
	case changed:
		return writeDocument(path, doc)
	}
	return nil
}

// saysTheSame overlooks what a change of ours does to the layout.
func saysTheSame(doc document, path string, syntax pb.EditedFile_Syntax) bool {
	other, err := readDocument(path, syntax)
	if err != nil {
		return false
	}
	ours, ourErr := doc.text()
	theirs, theirErr := other.text()
	return ourErr == nil && theirErr == nil && bytes.Equal(ours, theirs)
}
