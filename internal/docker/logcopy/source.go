package logcopy

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"
)

const (
	// Docker writes container.log, and rotates it through container.log.1 to .4.
	sourceName  = "container.log"
	sourceFiles = 5

	// minHead reaches the end of a file's first timestamp. maxHead covers its
	// whole first frame, since the chunks of a long line share one timestamp.
	minHead = 22
	maxHead = 17 << 10

	minTotalBytes = 1 << 20
)

// DriverOptions returns the options of Docker's "local" log driver that bound
// its copy of one container's log at about totalBytes. Four fifths of that is
// how far the Logs may fall behind without loss.
func DriverOptions(totalBytes int64) (map[string]string, error) {
	if totalBytes < minTotalBytes {
		return nil, fmt.Errorf("a Docker log size of %d bytes is under the minimum of 1MiB: %w", totalBytes, errdefs.ErrInvalidArgument)
	}
	return map[string]string{
		"max-size": strconv.FormatInt(totalBytes/sourceFiles, 10),
		"max-file": strconv.Itoa(sourceFiles),
		"compress": "false",
	}, nil
}

// A position is an offset in one of Docker's files. The file is known by a
// checksum of its first bytes: its name changes, and inodes are reused.
type position struct {
	headLen int64
	headSum uint64
	offset  int64
}

// startOf returns the start of f, as known by up to headLen bytes.
func startOf(f *os.File, headLen int64) position {
	sum := fnv.New64a()
	n, _ := io.Copy(sum, io.NewSectionReader(f, 0, min(headLen, maxHead))) // a short head matches nothing
	return position{headLen: n, headSum: sum.Sum64()}
}

func sourcePath(dir string, age int) string {
	if age == 0 {
		return filepath.Join(dir, sourceName)
	}
	return filepath.Join(dir, sourceName+"."+strconv.Itoa(age))
}

// isAt reports whether path names f or, for a nil f, nothing.
func isAt(f *os.File, path string) bool {
	named, err := os.Stat(path)
	if err != nil || f == nil {
		return err != nil && f == nil
	}
	held, err := f.Stat()
	return err == nil && os.SameFile(named, held)
}

// isNewest reports whether f is the file that Docker writes to.
func isNewest(f *os.File, dir string) bool { return isAt(f, sourcePath(dir, 0)) }

// newestSize returns the size of the file that Docker writes to, if any.
func newestSize(dir string) int64 {
	info, err := os.Stat(sourcePath(dir, 0))
	if err != nil {
		return 0
	}
	return info.Size()
}

// sources are Docker's files at one moment, oldest first.
type sources []*os.File

// openSources opens every file, and again if Docker rotated them meanwhile.
func openSources(dir string) (sources, error) {
	for {
		byAge := make(sources, sourceFiles)
		for age := range byAge {
			f, err := os.Open(sourcePath(dir, age))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				byAge.close()
				return nil, err
			}
			byAge[age] = f
		}
		steady := true
		for age, f := range byAge {
			steady = steady && isAt(f, sourcePath(dir, age))
		}
		if steady {
			slices.Reverse(byAge)
			return slices.DeleteFunc(byAge, func(f *os.File) bool { return f == nil }), nil
		}
		byAge.close()
	}
}

// find returns the index of the file that p is in, or -1.
func (s sources) find(p position) int {
	if p.headLen < minHead {
		return -1
	}
	p.offset = 0
	return slices.IndexFunc(s, func(f *os.File) bool { return startOf(f, p.headLen) == p })
}

// after returns the index and start of the first file after index i that holds
// enough to be known by, or -1.
func (s sources) after(i int) (int, position) {
	for i++; i < len(s); i++ {
		if start := startOf(s[i], maxHead); start.headLen >= minHead {
			return i, start
		}
	}
	return -1, position{}
}

// take hands a file to the caller, so that close leaves it open.
func (s sources) take(i int) *os.File {
	f := s[i]
	s[i] = nil
	return f
}

func (s sources) close() {
	for _, f := range s {
		if f != nil {
			_ = f.Close() // read only
		}
	}
}

// empty gives a rotated file's space back, and closes it. It goes by the
// descriptor: by the time of an unlink, Docker could have given the name to a
// file that we have not copied.
func empty(f *os.File) error {
	if info, err := f.Stat(); err != nil || info.Size() == 0 {
		return errors.Join(err, f.Close())
	}
	writable, err := os.OpenFile("/proc/self/fd/"+strconv.Itoa(int(f.Fd())), os.O_WRONLY, 0)
	_ = f.Close() // read only
	if err != nil {
		return err
	}
	// The lease is refused while `docker logs` has the file open, and holds up a
	// new open until our close. So no reader sees the file shrink.
	if _, err = unix.FcntlInt(writable.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err == nil {
		err = writable.Truncate(0)
	}
	return errors.Join(err, writable.Close())
}
