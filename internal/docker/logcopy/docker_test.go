package logcopy

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// driver writes files as Docker's "local" or "json-file" log driver does, and keeps the CRI
// records that they should become.
type driver struct {
	t              testing.TB
	path           string
	json, compress bool
	maxFiles       int
	inPlace        bool // as Docker 20.10 rotates a single file
	maxSize        int64
	now            time.Time
	want           bytes.Buffer
	lost           bool // the next record is to follow a mark
}

func newJob(t testing.TB, id string, maxSize int64) (Job, *driver) {
	root := t.TempDir()
	job := Job{ID: id, Source: filepath.Join(root, "local-logs", "container.log"), format: localFormat, Path: filepath.Join(root, "pod", "app", "0.log")}
	return job, &driver{t: t, path: job.Source, maxFiles: sourceFiles, maxSize: maxSize, now: time.Unix(1_700_000_000, 0)}
}

// print logs one line, in chunks of 16 KiB that share a timestamp.
func (d *driver) print(stream string, line []byte) {
	d.now = d.now.Add(time.Millisecond + 7)
	ordinal := 0
	for ; len(line) >= 16<<10; line = line[16<<10:] {
		ordinal++
		d.log(stream, line[:16<<10], ordinal, false)
	}
	if ordinal > 0 {
		ordinal++
	}
	d.log(stream, line, ordinal, true)
}

func (d *driver) printLines(n int) {
	for range n {
		d.print("stdout", fmt.Appendf(nil, "%-99d", d.want.Len()))
	}
}

func (d *driver) log(stream string, text []byte, ordinal int, last bool) {
	d.write(d.frame(stream, text, ordinal, last))
	tag := map[bool]string{true: "F", false: "P"}[last]
	stamp := d.now.UTC().Format("2006-01-02T15:04:05.000000000Z07:00")
	if d.lost {
		fmt.Fprintf(&d.want, "%s %s F %s\n", stamp, stream, gapMark)
		d.lost = false
	}
	fmt.Fprintf(&d.want, "%s %s %s %s\n", stamp, stream, tag, text)
}

func (d *driver) frame(stream string, text []byte, ordinal int, last bool) []byte {
	if d.json {
		return jsonFrame(stream, d.now, string(text)+map[bool]string{true: "\n"}[last])
	}
	return frame(stream, d.now, text, ordinal, last)
}

func jsonFrame(stream string, at time.Time, text string) []byte {
	label := map[string]string{"stdout": "tag", "stderr": "log"}[stream] // The second looks like an opening.
	quoted, _ := json.Marshal(text)
	return fmt.Appendf(nil, `{"log":%s,"stream":%q,"attrs":{%q:"a label"},"time":%q}`+"\n", quoted, stream, label, at.UTC().Format(time.RFC3339Nano))
}

func sourcePath(newest string, age int) string {
	return strings.TrimSuffix(fmt.Sprint(newest, ".", age), ".0")
}

func (d *driver) rotate() {
	for age := d.maxFiles - 1; age > 0; age-- {
		suffix := map[bool]string{true: ".gz"}[d.compress && age > 1]
		if err := os.Rename(sourcePath(d.path, age-1)+suffix, sourcePath(d.path, age)+suffix); !errors.Is(err, fs.ErrNotExist) {
			must(d.t, err)
		}
	}
	switch {
	case d.inPlace:
		must(d.t, os.Truncate(d.path, 0))
	case d.maxFiles == 1:
		must(d.t, os.Remove(d.path))
	case d.compress:
		plain, err := os.ReadFile(d.path + ".1")
		must(d.t, err)
		var packed bytes.Buffer
		w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
		_, err = w.Write(plain)
		must(d.t, errors.Join(err, w.Close(), os.WriteFile(d.path+".1.gz", packed.Bytes(), 0o640), os.Remove(d.path+".1")))
	}
}

func (d *driver) write(data []byte) {
	must(d.t, os.MkdirAll(filepath.Dir(d.path), 0o700))
	if sizeOf(d.path) >= d.maxSize {
		d.rotate()
	}
	f, err := os.OpenFile(d.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	must(d.t, err)
	_, err = f.Write(data)
	must(d.t, errors.Join(err, f.Close()))
}

// frame encodes a whole line if ordinal is 0, and else a chunk of a long one.
func frame(stream string, at time.Time, text []byte, ordinal int, last bool) []byte {
	number := func(m []byte, field protowire.Number, n uint64) []byte {
		return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), n)
	}
	content := func(m []byte, field protowire.Number, b []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), b)
	}
	m := number(content(nil, 1, []byte(stream)), 2, uint64(at.UnixNano()))
	if len(text) > 0 {
		m = content(m, 3, text)
	}
	if ordinal > 0 {
		metadata := number(content(number(nil, 1, protowire.EncodeBool(last)), 2, []byte("id")), 3, uint64(ordinal))
		m = content(number(m, 4, 1), 5, metadata)
	}
	length := binary.BigEndian.AppendUint32(nil, uint32(len(m)))
	return bytes.Join([][]byte{length, m, length}, nil)
}

// written returns the CRI log: the files that the kubelet has rotated, then the current one.
func written(t testing.TB, job Job) []byte {
	t.Helper()
	rotated, err := filepath.Glob(job.Path + ".*")
	must(t, err)
	var all []byte
	for _, path := range append(rotated, job.Path) {
		data, err := os.ReadFile(path)
		if !errors.Is(err, fs.ErrNotExist) {
			must(t, err)
		}
		all = append(all, data...)
	}
	return all
}

func wantCopied(t testing.TB, job Job, d *driver) {
	t.Helper()
	got, want := written(t, job), d.want.Bytes()
	if !bytes.Equal(got, want) {
		i := 0
		for i < min(len(got), len(want)) && got[i] == want[i] {
			i++
		}
		t.Fatalf("the log has %d bytes, want %d; from byte %d:\n got %.120q\nwant %.120q", len(got), len(want), i, got[i:], want[i:])
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
