//go:build linux

package crilog

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type rig struct {
	*Log
	t         *testing.T
	notes     strings.Builder
	rotations int
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t}
	var err error
	r.Log, err = Open(filepath.Join(t.TempDir(), "app", "0.log"), new(Counters), &r.notes)
	must(t, err)
	t.Cleanup(r.Close)
	return r
}

// rotate does as the kubelet does, and returns what that does if it hears no answer.
func (r *rig) rotate() (takeBack func()) {
	r.rotations++
	rotated := fmt.Sprintf("%s.%04d", r.path, r.rotations)
	must(r.t, os.Rename(r.path, rotated))
	must(r.t, r.Reopen())
	return func() { must(r.t, os.Rename(rotated, r.path)) }
}

// logged rebuilds a stream from all of the files, each of which must hold whole records.
func (r *rig) logged(stream Stream) string {
	r.t.Helper()
	files, _ := filepath.Glob(r.path + ".*")
	var output strings.Builder
	for _, file := range append(files, r.path) {
		text, err := os.ReadFile(file)
		must(r.t, err)
		for record := range strings.Lines(string(text)) {
			fields := strings.SplitN(record, " ", 4)
			if _, err := time.Parse(time.RFC3339Nano, fields[0]); err != nil || len(fields) < 4 || len(fields[3]) > longestText+1 || !strings.HasSuffix(record, "\n") {
				r.t.Fatalf("%s holds a malformed record: %.100q", file, record)
			}
			if fields[2] == "P" {
				fields[3] = strings.TrimSuffix(fields[3], "\n")
			}
			if fields[1] == string(stream) {
				output.WriteString(fields[3])
			}
		}
	}
	return output.String()
}

// limitFiles plays a disk that has room for so many bytes in each file.
func (r *rig) limitFiles(size int64) (lift func()) {
	use := func(put func(*os.File, []byte) (int, error)) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.put = put
	}
	use(func(file *os.File, records []byte) (int, error) {
		info, _ := file.Stat()
		n, err := file.Write(records[:min(max(size-info.Size(), 0), int64(len(records)))])
		if n < len(records) {
			err = &os.PathError{Op: "write", Path: file.Name(), Err: unix.ENOSPC}
		}
		return n, err
	})
	return func() { use((*os.File).Write) }
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatalf("still not so: %s", what)
		}
	}
}

func TestRecordsHaveCRIsFormat(t *testing.T) {
	r, long := newRig(t), strings.Repeat("x", longestText)
	w := r.Writer(Stderr)
	_, _ = w.Write([]byte("one\n\n\xff\x00\r\n" + long + "\nlast"))
	must(t, w.Close())
	text, err := os.ReadFile(r.path)
	must(t, err)
	got := regexp.MustCompile(`(?m)^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z `).ReplaceAllString(string(text), "@")
	if want := "@stderr F one\n@stderr F \n@stderr F \xff\x00\r\n@stderr P " + long + "\n@stderr F \n@stderr P last\n"; got != want {
		t.Errorf("got %.200q", got)
	}
	if counted := r.counters.Bytes.Load(); counted != uint64(len(text)) {
		t.Errorf("%d bytes were counted, of %d", counted, len(text))
	}
}

func TestNothingIsLostOrDoubledInAnyOrderOfEvents(t *testing.T) {
	for seed := range uint64(40) {
		random, r := rand.New(rand.NewPCG(seed, 0)), newRig(t)
		writers, want := map[Stream]*Writer{Stdout: r.Writer(Stdout), Stderr: r.Writer(Stderr)}, map[Stream]string{}
		write := func() {
			stream, size := []Stream{Stdout, Stderr}[random.IntN(2)], []int{1, 100, 5000, longestText, 40_000}[random.IntN(5)]
			output := bytes.Repeat([]byte{byte('a' + random.IntN(26))}, size)
			for range random.IntN(4) {
				output[random.IntN(size)] = '\n'
			}
			_, _ = writers[stream].Write(output)
			want[stream] += string(output)
		}
		lift := func() {}
		for range 60 {
			switch write(); random.IntN(10) {
			case 0:
				lift()
				lift = r.limitFiles(random.Int64N(100_000))
			case 1:
				lift()
			case 2:
				r.rotate()
			case 3:
				lift()
				takeBack := r.rotate()
				write()
				takeBack()
				write()
				r.rotate()
			}
		}
		lift()
		r.rotate()
		for stream, w := range writers {
			must(t, w.Close())
			if got := r.logged(stream); got != want[stream] {
				t.Fatalf("seed %d: %s has %d bytes, want %d", seed, stream, len(got), len(want[stream]))
			}
		}
	}
}

func TestARotationThatIsTakenBackIsNoticedWithoutFurtherOutput(t *testing.T) {
	r := newRig(t)
	w := r.Writer(Stdout)
	_, _ = w.Write([]byte("before\n"))
	takeBack := r.rotate()
	_, _ = w.Write([]byte("meanwhile\n"))
	takeBack()
	eventually(t, "the log has both lines", func() bool { return r.logged(Stdout) == "before\nmeanwhile\n" })
}

func TestALossPastTheBacklogIsMarkedAndCounted(t *testing.T) {
	r := newRig(t)
	w, line := r.Writer(Stdout), strings.Repeat("x", 999)+"\n"
	const lines = 2 * MaxBacklog / 1000
	lift := r.limitFiles(1500)
	for range lines {
		_, _ = w.Write([]byte(line))
	}
	lift()
	eventually(t, "the log has caught up", func() bool { return !r.Behind() })
	_, _ = w.Write([]byte("after\n"))

	kept, rest, _ := strings.Cut(r.logged(Stdout), "[dockshim: ")
	size, rest, _ := strings.Cut(rest, " ")
	lost, _ := strconv.Atoi(size)
	if kept != strings.Repeat(line, len(kept)/1000) || len(kept) < MaxBacklog*9/10 || len(kept) > MaxBacklog || len(kept)+lost != lines*1000 {
		t.Errorf("%d bytes were kept and %d marked as lost, of %d", len(kept), lost, lines*1000)
	}
	if !strings.HasSuffix(rest, "]\nafter\n") || r.counters.Gaps.Load() != 1 {
		t.Errorf("the log ends with %q, and %d gaps were counted", rest, r.counters.Gaps.Load())
	}
	if notes := r.notes.String(); strings.Count(notes, "\n") != 1 || !strings.Contains(notes, r.path) {
		t.Errorf("the notes are %q, want one that names the file", notes)
	}
}

func TestALogThatIsNoPlainFileIsRefused(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Symlink(dir+"/target", dir+"/link"))
	must(t, unix.Mkfifo(dir+"/fifo", 0o600))
	for _, path := range []string{dir + "/link", dir + "/fifo", dir} {
		if _, err := Create(path); !strings.Contains(fmt.Sprint(err), path) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

// The file is a stored format: monitors of several releases count in it at once.
func TestCountersAreSharedThroughTheirFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "counters")
	for range 2 {
		counters, err := ShareCounters(path)
		must(t, err)
		counters.Bytes.Add(0x101)
		counters.Gaps.Add(3)
	}
	if stored, _ := os.ReadFile(path); string(stored) != "\x02\x02\x00\x00\x00\x00\x00\x00\x06\x00\x00\x00\x00\x00\x00\x00" {
		t.Errorf("the file holds %q", stored)
	}
}
