//go:build linux

package crilog

import (
	"bytes"
	"sync"
	"time"
)

const (
	// longestText is the most of a line that one record holds, as on containerd.
	longestText = 16 << 10
	// batch bounds the records of one write. Empty lines grow 40-fold on their way.
	batch = 256 << 10
)

// Stream is the name of one of a container's outputs.
type Stream string

// A terminal's output is all Stdout.
const (
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
)

// spare lends buffers, so that a silent stream holds none.
var spare = sync.Pool{New: func() any { return new([]byte) }}

// Writer turns one stream into records. It never fails.
type Writer struct {
	log        *Log
	stream     Stream
	unfinished []byte // The start of a line whose end is yet to come.
}

// Writer is for one goroutine.
func (l *Log) Writer(stream Stream) *Writer { return &Writer{log: l, stream: stream} }

func (w *Writer) Write(output []byte) (int, error) {
	size := len(output)
	if len(w.unfinished) > 0 {
		end := bytes.IndexByte(output, '\n') + 1
		if end == 0 {
			end = len(output)
		}
		w.unfinished, output = w.convert(append(w.unfinished, output[:end]...), false), output[end:]
	}
	if len(output) > 0 {
		w.unfinished = bytes.Clone(w.convert(output, false))
	}
	return size, nil
}

// Close logs a last line that has no newline, and sees that all is in a file that the kubelet can find.
func (w *Writer) Close() error {
	w.unfinished = w.convert(w.unfinished, true)
	w.log.mu.Lock()
	defer w.log.mu.Unlock()
	w.log.followTakeBack()
	return nil
}

// convert logs what it can of some output, and returns the rest.
func (w *Writer) convert(output []byte, final bool) (rest []byte) {
	records := spare.Get().(*[]byte)
	defer spare.Put(records)
	for len(output) > 0 {
		*records, rest = appendRecords((*records)[:0], w.stream, output, final)
		if len(*records) == 0 {
			return rest
		}
		w.log.add(w.stream, *records, len(output)-len(rest))
		output = rest
	}
	return nil
}

// appendRecords stops after a batch, or at a line that may go on. F marks the end of a line, and P a part of one.
func appendRecords(records []byte, stream Stream, output []byte, final bool) (_, rest []byte) {
	var room [48]byte
	head := append(time.Now().UTC().AppendFormat(room[:0], "2006-01-02T15:04:05.000000000Z "), stream...)
	for len(output) > 0 && len(records) < batch {
		text := output[:min(len(output), longestText)]
		if end := bytes.IndexByte(text, '\n'); end >= 0 {
			text = text[:end+1]
			records = append(append(append(records, head...), " F "...), text...)
		} else if len(text) == longestText || final {
			records = append(append(append(append(records, head...), " P "...), text...), '\n')
		} else {
			break
		}
		output = output[len(text):]
	}
	return records, output
}
