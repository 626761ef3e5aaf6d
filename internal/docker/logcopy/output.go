package logcopy

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
)

var errDiverged = errors.New("the log file holds other records than its cursor implies")

// An output is an open CRI log file.
type output struct {
	file     *os.File
	inode    uint64
	size     int64
	replaced bool // it was found renamed, with another file at its path
}

func openOutput(path string, create bool) (*output, error) {
	flags := os.O_RDWR | os.O_APPEND | syscall.O_NOFOLLOW
	if create {
		flags |= os.O_CREATE
	}
	f, err := os.OpenFile(path, flags, 0o640)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file: %w", path, errdefs.ErrInvalidArgument)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &output{file: f, inode: inodeOf(info), size: info.Size()}, nil
}

// findOutput opens the file with the given inode if the kubelet has renamed it
// to path.SUFFIX, and else the one at path. A renamed file stays in use until
// Reopen, because the kubelet renames it back when Reopen fails.
func findOutput(path string, inode uint64, create bool) (*output, error) {
	atPath, err := os.Lstat(path)
	exists := err == nil
	if inode == 0 || exists && inodeOf(atPath) == inode {
		return openOutput(path, create)
	}
	for _, rotated := range rotatedFiles(path) {
		if info, err := os.Lstat(rotated); err == nil && inodeOf(info) == inode {
			if o, err := openOutput(rotated, false); err == nil {
				o.replaced = exists
				return o, nil
			}
		}
	}
	return openOutput(path, create)
}

// rotatedFiles lists the files that the kubelet has renamed from path. It leaves
// out compressed ones, which may have inherited the inode of an earlier log.
func rotatedFiles(path string) (paths []string) {
	dir, name := filepath.Split(path)
	entries, _ := os.ReadDir(dir) // openOutput reports what is wrong with the folder
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), name+".") && !slices.Contains([]string{".gz", ".tmp"}, filepath.Ext(e.Name())) {
			paths = append(paths, dir+e.Name())
		}
	}
	return paths
}

func inodeOf(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

// put makes the file hold records at offset, and returns how many bytes that
// added. What it already holds there must agree, or the error is errDiverged.
func (o *output) put(records []byte, offset int64) (int, error) {
	if overlap := min(o.size-offset, int64(len(records))); overlap > 0 {
		held := make([]byte, overlap)
		if _, err := o.file.ReadAt(held, offset); err != nil {
			return 0, err
		}
		if !bytes.HasPrefix(records, held) {
			return 0, errDiverged
		}
		records = records[overlap:]
	}
	if len(records) == 0 {
		return 0, nil
	}
	n, err := o.file.Write(records)
	o.size += int64(n)
	return n, err
}

// seal ends a torn last record, so that the next starts a line. It returns the
// time of the last whole record, or 0.
func (o *output) seal() (last int64, err error) {
	end, err := o.readEnd()
	if err != nil {
		return 0, err
	}
	for line := range bytes.Lines(end) {
		if line[len(line)-1] != '\n' {
			_, err := o.put([]byte{'\n'}, o.size)
			return last, err
		}
		stamp, _, _ := bytes.Cut(line, []byte{' '})
		if at, err := time.Parse(time.RFC3339Nano, string(stamp)); err == nil {
			last = at.UnixNano()
		}
	}
	return last, nil
}

// dropTornRecord cuts the file after its last whole record.
func (o *output) dropTornRecord() error {
	end, err := o.readEnd()
	if err != nil {
		return err
	}
	size := o.size - int64(len(end)-1-bytes.LastIndexByte(end, '\n'))
	if err := o.file.Truncate(size); err != nil {
		return err
	}
	o.size = size
	return nil
}

// readEnd returns enough of the file's end to hold a whole record.
func (o *output) readEnd() ([]byte, error) {
	end := make([]byte, min(o.size, 2*maxFrame))
	_, err := o.file.ReadAt(end, o.size-int64(len(end)))
	return end, err
}

func (o *output) deleted() bool {
	info, err := o.file.Stat()
	return err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0
}

func (o *output) close() {
	_ = o.file.Close() // unbuffered, so every write has been checked
}
