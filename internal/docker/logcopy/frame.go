package logcopy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// A frame in Docker's file is a big-endian 32-bit length, a protobuf LogEntry
// of that length, and the length again. Docker cuts lines at 16 KiB; maxFrame
// leaves it room to change that.
const (
	lengthSize = 4
	maxFrame   = 64 << 10
)

// A full disk tears a frame anywhere, and Docker later appends the next one. So
// frames are found by their opening: the length, the stream's field, and the tag
// of the time. A container cannot print an opening, because the stream's tag is
// a newline, and Docker splits the output at newlines.
const (
	stdoutOpening = "\n\x06stdout\x10"
	stderrOpening = "\n\x06stderr\x10"
	openingSize   = lengthSize + len(stdoutOpening)

	// A frame that lacks only its last few bytes looks whole if the next happens
	// to start with the same ones. This many of them can then belong to both.
	maxBorrowed = lengthSize + 1
)

// The fields of LogEntry, and of the PartialLogEntryMetadata inside it.
const (
	fieldSource   = 1
	fieldTime     = 2
	fieldLine     = 3
	fieldPartial  = 4
	fieldMetadata = 5
	fieldLast     = 1
)

var (
	errIncomplete = errors.New("incomplete frame")
	errUnreadable = errors.New("unreadable frame")
)

const gapMark = "[dockshim: output was lost here, before it could be copied from Docker]"

// An entry is one line, or one chunk of a long line, without its newline.
type entry struct {
	stream  []byte
	time    int64
	line    []byte
	partial bool // no newline followed
}

// A format is how one of Docker's log drivers writes frames.
type format struct {
	find  func(data []byte, from int) int
	parse func(data []byte) (e entry, size int, err error)
}

var localFormat, jsonFormat = format{findFrame, parseFrame}, format{findJSON, parseJSON}

// A converter turns Docker's frames into CRI records: "TIME STREAM F|P TEXT".
type converter struct {
	format     format
	records    []byte
	enough     int    // unless 0, stop when the records have this many bytes
	skipUntil  int64  // see cursor
	gap        bool   // see cursor
	unreadable uint64 // stretches skipped

	second int64  // formatting a time is dear, so that of
	stamp  []byte // the current second is kept
}

// convert appends a record for each frame from data[from] on, and returns where
// it stopped. The bytes before from must be the file's last maxBorrowed, if it
// has that many. An incomplete last frame is left for later, unless final says
// that the rest will never come.
func (c *converter) convert(data []byte, from int, final bool) (used int) {
	used = from
	damaged := false
	skipTo := func(offset int) {
		if offset > used {
			if !damaged {
				c.unreadable++
			}
			used, damaged, c.gap = offset, true, true
		}
	}
	for {
		start := c.format.find(data, max(0, used-maxBorrowed))
		if start < 0 {
			skipTo(len(data) - (openingSize - 1)) // the rest may begin a frame
			break
		}
		skipTo(start)
		e, size, err := c.format.parse(data[start:])
		if errors.Is(err, errIncomplete) {
			break
		}
		// A newline in the text would let it pass for a record of its own.
		if err != nil || string(e.stream) != "stdout" && string(e.stream) != "stderr" || bytes.IndexByte(e.line, '\n') >= 0 {
			skipTo(start + openingSize)
			continue
		}
		c.add(e)
		used, damaged = start+size, false
		if c.hasEnough() {
			return used
		}
	}
	if final {
		skipTo(len(data))
	}
	return used
}

func (c *converter) hasEnough() bool { return c.enough > 0 && len(c.records) >= c.enough }

func (c *converter) add(e entry) {
	if c.skipUntil != 0 && e.time <= c.skipUntil {
		return
	}
	c.skipUntil = 0
	if c.gap { // The mark takes the entry's time, so that converting again gives the same bytes.
		c.gap = false
		c.add(entry{stream: e.stream, time: e.time, line: []byte(gapMark)})
	}

	at := time.Unix(0, e.time)
	if c.stamp == nil || c.second != at.Unix() {
		c.second, c.stamp = at.Unix(), at.UTC().AppendFormat(c.stamp[:0], "2006-01-02T15:04:05.000000000")
	}
	for i, nanos := len(c.stamp)-1, at.Nanosecond(); c.stamp[i] != '.'; i, nanos = i-1, nanos/10 {
		c.stamp[i] = '0' + byte(nanos%10)
	}
	tag := " F "
	if e.partial {
		tag = " P "
	}
	c.records = append(c.records, c.stamp...)
	c.records = append(c.records, "Z "...)
	c.records = append(c.records, e.stream...)
	c.records = append(c.records, tag...)
	c.records = append(c.records, e.line...)
	c.records = append(c.records, '\n')
}

// findFrame returns the offset of the first whole opening at or after from, or -1.
func findFrame(data []byte, from int) int {
	for ; from+openingSize <= len(data); from++ {
		skipped := bytes.IndexByte(data[from+lengthSize:], '\n')
		from += skipped
		if skipped < 0 || from+openingSize > len(data) {
			break
		}
		fields := string(data[from+lengthSize : from+openingSize])
		if (fields == stdoutOpening || fields == stderrOpening) && binary.BigEndian.Uint32(data[from:]) <= maxFrame {
			return from
		}
	}
	return -1
}

// parseFrame reads the frame whose opening data starts with. The entry points into data.
func parseFrame(data []byte) (e entry, size int, err error) {
	length := binary.BigEndian.Uint32(data)
	size = int(length) + 2*lengthSize
	if size < openingSize+lengthSize || findFrame(data[:min(size, len(data))], openingSize) >= 0 {
		return e, 0, errUnreadable // torn: Docker has gone on to another frame
	}
	if len(data) < size {
		return e, 0, errIncomplete
	}
	if binary.BigEndian.Uint32(data[size-lengthSize:]) != length {
		return e, 0, errUnreadable
	}

	last := false
	ok := eachField(data[lengthSize:size-lengthSize], func(field protowire.Number, number uint64, content []byte) {
		switch field {
		case fieldSource:
			e.stream = content
		case fieldTime:
			e.time = int64(number)
		case fieldLine:
			e.line = content
		case fieldPartial:
			e.partial = number != 0
		case fieldMetadata:
			eachField(content, func(field protowire.Number, number uint64, _ []byte) {
				last = last || field == fieldLast && number != 0
			})
		}
	})
	if !ok {
		return e, 0, errUnreadable
	}
	e.partial = e.partial && !last
	return e, size, nil
}

// eachField walks a protobuf message without allocating, which generated code
// cannot, and reports whether it was well formed.
func eachField(message []byte, visit func(field protowire.Number, number uint64, content []byte)) bool {
	for len(message) > 0 {
		field, kind, n := protowire.ConsumeTag(message)
		if n < 0 {
			return false
		}
		message = message[n:]
		var number uint64
		var content []byte
		switch kind {
		case protowire.VarintType:
			number, n = protowire.ConsumeVarint(message)
		case protowire.BytesType:
			content, n = protowire.ConsumeBytes(message)
		default:
			n = protowire.ConsumeFieldValue(field, kind, message)
		}
		if n < 0 {
			return false
		}
		message = message[n:]
		visit(field, number, content)
	}
	return true
}
