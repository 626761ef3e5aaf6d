package logcopy

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"
)

const (
	// Docker rotates the container.log of our containers through container.log.1 to .4.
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

// startOf returns the start of f, as known by up to headLen bytes. A short head matches nothing.
func startOf(f *os.File, headLen int64) position {
	head, _ := io.ReadAll(io.LimitReader(contentOf(f), min(headLen, maxJSONFrame)))
	if end := bytes.IndexByte(head, '\n'); bytes.HasPrefix(head, []byte("{")) && (end >= 0 || len(head) < maxJSONFrame) {
		head = head[:end+1] // A JSON frame has its time at its end.
	} else if len(head) > maxHead && head[0] != '{' {
		head = head[:maxHead]
	}
	sum := fnv.New64a()
	_, _ = sum.Write(head)
	return position{headLen: int64(len(head)), headSum: sum.Sum64()}
}

// isIn reports whether f is the file that p is in.
func (p position) isIn(f *os.File) bool {
	p.offset = 0
	return p.headLen >= minHead && startOf(f, p.headLen) == p
}

func contentOf(f *os.File) io.Reader {
	if unpacked, err := gzip.NewReader(io.NewSectionReader(f, 0, math.MaxInt64)); err == nil {
		return unpacked
	}
	return io.NewSectionReader(f, 0, math.MaxInt64)
}

// isAt reports whether path names f.
func isAt(f *os.File, path string) bool {
	named, err := os.Stat(path)
	held, heldErr := f.Stat()
	return err == nil && heldErr == nil && os.SameFile(named, held)
}

// follows reports whether no file came between one that Docker has deleted and the next. Docker rotates with
// a line in hand, so the first line of the very next file is older than the deletion.
func (f format) follows(next, deleted *os.File) bool {
	const clockTick = 10 * time.Millisecond // A file's times lag by up to this.
	head, _ := io.ReadAll(io.LimitReader(contentOf(next), maxJSONFrame))
	var stat unix.Stat_t
	if f.find(head, 0) != 0 || unix.Fstat(int(deleted.Fd()), &stat) != nil {
		return false
	}
	first, _, err := f.parse(head)
	return err == nil && first.time <= stat.Ctim.Nano()+int64(clockTick)
}

// sizeOf returns 0 for a file that is absent.
func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// sourceNames lists Docker's files, oldest first. One may have both names while it is being compressed.
func sourceNames(newest string) (names []string) {
	for age := 0; age-len(names) < sourceFiles; age++ {
		name := strings.TrimSuffix(newest+"."+strconv.Itoa(age), ".0")
		if _, err := os.Stat(name); err == nil {
			names = append(names, name)
		} else if _, err := os.Stat(name + ".gz"); err == nil {
			names = append(names, name+".gz")
		}
	}
	slices.Reverse(names)
	return names
}

// sources are Docker's files at one moment, oldest first.
type sources []*os.File

// openSources opens every file, and again if Docker rotated them meanwhile.
func openSources(newest string) (sources, error) {
	for {
		var files sources
		for _, name := range sourceNames(newest) {
			if f, err := os.Open(name); err == nil {
				files = append(files, f)
			} else if !errors.Is(err, fs.ErrNotExist) {
				files.close()
				return nil, err
			}
		}
		if slices.EqualFunc(files, sourceNames(newest), isAt) {
			return files, nil
		}
		files.close()
	}
}

// find returns the index of the file that p is in, or -1. JSON files within one endless
// line can start alike. Then it takes the newest, so that none is copied twice.
func (s sources) find(p position) int {
	i := len(s) - 1
	for i >= 0 && !p.isIn(s[i]) {
		i--
	}
	return i
}

// after returns the index and start of the first file after index i that holds
// enough to be known by, or -1.
func (s sources) after(i int) (int, position) {
	for i++; i < len(s); i++ {
		if start := startOf(s[i], maxJSONFrame); start.headLen >= minHead {
			return i, start
		}
	}
	return -1, position{}
}

// unpack is take for a file to read. For a compressed one it returns a copy that has no name.
func (s sources) unpack(i int) (*os.File, error) {
	if filepath.Ext(s[i].Name()) != ".gz" {
		return s.take(i), nil
	}
	f, err := os.CreateTemp(filepath.Dir(s[i].Name()), "unpacked")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(f.Name()) // Or Docker does, with the container.
	// A damaged file gives what it can.
	if _, err := io.Copy(f, contentOf(s[i])); errors.As(err, new(*fs.PathError)) {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// take hands a file to the caller, so that close leaves it open.
func (s sources) take(i int) *os.File {
	f := s[i]
	s[i] = nil
	return f
}

func (s sources) close() {
	for _, f := range s {
		_ = f.Close() // read only, or nil
	}
}
