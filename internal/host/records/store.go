// Package records keeps versioned records on disk, one file for each id.
//
// A record is replaced whole or not at all. One that is damaged fails alone, with DataLoss. One from a
// newer release keeps its Table from opening, and so keeps dockshim from starting.
// Callers serialise the writes to any one id.
package records

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"

	"github.com/dockshim/dockshim/internal/calls"
)

// tempPrefix marks a write in progress. No id starts with it.
const tempPrefix = "."

// Store is a folder of records of one type.
type Store[T proto.Message] struct {
	dir string
	// unwanted holds the paths that could not be removed, whose owners may be gone and never ask again.
	unwanted calls.Map[string, bool]
}

// Open makes the folder if need be, and clears away the writes that a crash cut short.
func Open[T proto.Message](dir string) (*Store[T], error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("state folder: %w", err)
	}
	entries, _ := os.ReadDir(dir) // The first use reports a failure.
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), tempPrefix) {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // A read-only folder can still be read.
		}
	}
	return &Store[T]{dir: dir}, nil
}

// Peek reads a folder's records, and changes nothing. One that can't be read is there as nil.
func Peek[T proto.Message](dir string) map[string]T {
	s, records := &Store[T]{dir: dir}, map[string]T{}
	ids, _ := s.IDs()
	for _, id := range ids {
		records[id], _ = s.Load(id)
	}
	return records
}

// IDs lists the records, readable or not.
func (s *Store[T]) IDs() ([]string, error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return nil, fmt.Errorf("state folder: %w", err)
	}
	var ids []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), tempPrefix) {
			ids = append(ids, entry.Name())
		}
	}
	return ids, nil
}

// Load reads a record. It fails with NotFound when there is none.
func (s *Store[T]) Load(id string) (T, error) {
	var none T
	path, err := s.path(id)
	if err != nil {
		return none, err
	}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return none, fmt.Errorf("record %s: %w", path, errdefs.ErrNotFound)
	} else if err != nil {
		return none, fmt.Errorf("read record: %w", err)
	}
	record, _ := none.ProtoReflect().New().Interface().(T)
	if err := decode(data, record); err != nil {
		return none, fmt.Errorf("record %s: %w", path, err)
	}
	return record, nil
}

// Save replaces a record. When it returns, the record survives a power cut.
func (s *Store[T]) Save(id string, record T) error {
	return s.save(id, record, (*os.File).Sync)
}

// SaveLazily replaces a record that need only survive the end of this process.
func (s *Store[T]) SaveLazily(id string, record T) error {
	return s.save(id, record, func(*os.File) error { return nil })
}

// Remove deletes a record, if there is one. If it fails, as on a read-only disk, each later change tries again.
func (s *Store[T]) Remove(id string) error {
	path, err := s.path(id)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil // A read-only disk would refuse even this removal.
	}
	s.removeUnwanted(path)
	return s.discard(path)
}

// discard removes a file now or, failing that, with a later change.
func (s *Store[T]) discard(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.unwanted.Set(path, true)
		return fmt.Errorf("remove record: %w", err)
	}
	return nil
}

// removeUnwanted spares one path, which is wanted again.
func (s *Store[T]) removeUnwanted(spared string) {
	s.unwanted.Change(func(paths map[string]bool) {
		delete(paths, spared)
		for path := range paths {
			if err := os.Remove(path); err == nil || errors.Is(err, fs.ErrNotExist) {
				delete(paths, path)
			}
		}
	})
}

func (s *Store[T]) save(id string, record T, flush func(*os.File) error) error {
	path, err := s.path(id)
	if err != nil {
		return err
	}
	s.removeUnwanted(path)
	data, err := encode(record)
	if err == nil {
		err = s.replace(path, data, flush)
	}
	if err != nil {
		return fmt.Errorf("save record %s: %w", path, err)
	}
	return nil
}

func (s *Store[T]) path(id string) (string, error) {
	if id == "" || strings.HasPrefix(id, tempPrefix) || strings.ContainsAny(id, "/\x00") {
		return "", fmt.Errorf("record id %q: %w", id, errdefs.ErrInvalidArgument)
	}
	return filepath.Join(s.dir, id), nil
}

func (s *Store[T]) replace(path string, data []byte, flush func(*os.File) error) error {
	dir, name := filepath.Split(path)
	temp, err := os.CreateTemp(dir, tempPrefix+name)
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err = errors.Join(err, flush(temp), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = s.discard(temp.Name()) // The disk may have turned read-only meanwhile.
		return err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(flush(folder), folder.Close())
}
