package logcopy

import (
	"bytes"
	"encoding/json"
	"strings"
	"time"
)

// In a file of Docker's "json-file" driver, a frame is a line. A container cannot print
// its opening, as quotes are escaped. Escapes can make a chunk of 16 KiB six times as long.
const (
	jsonOpening  = `{"log":"`
	maxJSONFrame = 120 << 10
)

// findJSON is findFrame for that driver.
func findJSON(data []byte, from int) int {
	if skipped := bytes.Index(data[min(from, len(data)):], []byte(jsonOpening)); skipped >= 0 {
		return from + skipped
	}
	return -1
}

// parseJSON is parseFrame for that driver.
func parseJSON(data []byte) (e entry, size int, err error) {
	size = bytes.IndexByte(data[:min(len(data), maxJSONFrame)], '\n') + 1
	if size == 0 && len(data) < maxJSONFrame {
		return e, 0, errIncomplete
	}
	var frame struct {
		Log, Stream string
		Time        time.Time
	}
	err = json.Unmarshal(data[:size], &frame)
	line, whole := strings.CutSuffix(frame.Log, "\n")
	return entry{stream: []byte(frame.Stream), time: frame.Time.UnixNano(), line: []byte(line), partial: !whole}, size, err
}
