package logs

import (
	"bytes"
	"regexp"
	"slices"
	"testing"
	"time"
)

func TestConvert(t *testing.T) {
	at := time.Date(2026, 3, 4, 5, 6, 7, 80, time.UTC)
	var c converter
	c.convert(slices.Concat(
		frame("stdout", at, []byte("bad \xff\x00 bytes\r"), 0, true),
		frame("stderr", at.Add(time.Second), nil, 0, true),
		frame("stdout", at, []byte("long"), 1, false),
		frame("stdout", at, nil, 2, true),
	), false)
	want := "2026-03-04T05:06:07.000000080Z stdout F bad \xff\x00 bytes\r\n" +
		"2026-03-04T05:06:08.000000080Z stderr F \n" +
		"2026-03-04T05:06:07.000000080Z stdout P long\n" +
		"2026-03-04T05:06:07.000000080Z stdout F \n"
	if string(c.records) != want {
		t.Errorf("got %q\nwant %q", c.records, want)
	}
}

// Any input gives well-formed records, and the same ones however it is cut into reads.
func FuzzConvert(f *testing.F) {
	whole := frame("stdout", time.Unix(1, 2), []byte("text"), 0, true)
	f.Add(slices.Concat(whole, frame("stderr", time.Unix(-3, 4), []byte("\xff"), 1, false)), uint(7))
	f.Add(slices.Concat(whole[:11], whole, make([]byte, 9), whole), uint(30))
	record := regexp.MustCompile(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z std(out|err) [FP] `)
	f.Fuzz(func(t *testing.T, data []byte, cut uint) {
		var once, twice converter
		if used := once.convert(data, true); used != len(data) {
			t.Fatalf("used %d of %d final bytes", used, len(data))
		}
		used := twice.convert(data[:cut%uint(len(data)+1)], false)
		twice.convert(data[used:], true)
		if !bytes.Equal(once.records, twice.records) {
			t.Fatalf("one read gave %q, two gave %q", once.records, twice.records)
		}
		for line := range bytes.Lines(once.records) {
			if !record.Match(line) {
				t.Fatalf("malformed record %q", line)
			}
		}
	})
}
