package cgroup

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A Reader reads one cgroup again and again, without allocating. Opening a
// cgroup file costs more than reading it, so Readers keep theirs open while the
// Host's budget lasts; past it they open each for one read. A Reader is not
// safe for concurrent use.
type Reader struct {
	host            *Host
	path            string
	polled, details []heldFile // each has a budget of its own
}

type heldFile struct {
	name string
	fd   int // -1 if it is absent for good
}

// Reader returns a Reader for a cgroup, which need not exist yet. Close it.
func (h *Host) Reader(path string) *Reader { return &Reader{host: h, path: path} }

// Close releases the descriptors. The Reader remains usable.
func (r *Reader) Close() {
	for budget, files := range map[*atomic.Int64][]heldFile{&r.host.spareFDs: r.polled, &r.host.spareDetailFDs: r.details} {
		for _, file := range files {
			if file.fd >= 0 {
				_ = unix.Close(file.fd)
				budget.Add(1)
			}
		}
	}
	r.polled, r.details = nil, nil
}

// open returns -1 for a file that is missing. The caller must close one that is not held.
func (r *Reader) open(name string, detail bool) (fd int, held bool, err error) {
	files, budget := &r.polled, &r.host.spareFDs
	if detail {
		files, budget = &r.details, &r.host.spareDetailFDs
	}
	if i := slices.IndexFunc(*files, func(file heldFile) bool { return file.name == name }); i >= 0 {
		return (*files)[i].fd, true, nil
	}
	controller, rest, _ := strings.Cut(name, ".")
	dir := r.host.dir(cmp.Or(controller, "memory"), r.path)
	if rest == "pressure" && r.host.unified != "" {
		dir = r.host.unifiedDir(r.path)
	}
	fd, err = openAt(unix.AT_FDCWD, dir+"/"+name)
	if errors.Is(err, fs.ErrNotExist) {
		held, err = !detail || !r.host.V2(), nil // on v2, its controller may be enabled later
	} else if err == nil {
		held = take(budget)
	}
	if held {
		*files = append(*files, heldFile{name, fd})
	}
	return fd, held, err
}

// Procs is like the Host's. Looking up a cgroup's path costs more than reading
// the list, so it works from the folder, held open.
func (r *Reader) Procs() ([]int, error) {
	dir, held, _ := r.open(".", false)
	if dir >= 0 && !held {
		defer func() { _ = unix.Close(dir) }()
	}
	var stat unix.Stat_t
	if unix.Fstat(dir, &stat) == nil && stat.Nlink == childless {
		if data, err := readFileAt(dir, "cgroup.procs", make([]byte, 0, 512)); err == nil {
			return appendPIDs(nil, data), nil
		}
	}
	return r.host.Procs(r.path)
}

// A pass reads several of a cgroup's files, each of which lasts until the next. After an error, all are empty.
type pass struct {
	reader *Reader
	err    error
	buf    [8 << 10]byte // the largest usual file is about 2 KiB
}

func (p *pass) required(name string) []byte {
	data := p.optional(name)
	if data == nil && p.err == nil {
		p.err = fs.ErrNotExist
	}
	return data
}

// optional and detail return nil for a file that the kernel was built or booted without.
func (p *pass) optional(name string) []byte { return p.read(name, false) }
func (p *pass) detail(name string) []byte   { return p.read(name, true) }

func (p *pass) read(name string, detail bool) (data []byte) {
	if p.err != nil {
		return nil
	}
	fd, held, err := p.reader.open(name, detail)
	if fd < 0 {
		p.err = err
		return nil
	} else if !held {
		defer func() { _ = unix.Close(fd) }()
	}
	// A read at offset 0 makes the kernel render the whole file afresh, so a short one has reached the end.
	if n, err := unix.Pread(fd, p.buf[:], 0); err == nil && n < len(p.buf) {
		return p.buf[:n]
	}
	data, p.err = readAll(fd, name, nil)
	return data
}
