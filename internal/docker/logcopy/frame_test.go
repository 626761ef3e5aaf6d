package logcopy

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestConvert(t *testing.T) {
	at := time.Date(2026, 3, 4, 5, 6, 7, 80, time.UTC)
	c := converter{format: localFormat}
	c.convert(slices.Concat(
		frame("stdout", at, []byte("bad \xff\x00 bytes\r"), 0, true),
		frame("stderr", at.Add(time.Second), nil, 0, true),
		frame("stdout", at, []byte("long"), 1, false),
		frame("stdout", at, nil, 2, true),
	), 0, false)
	want := "2026-03-04T05:06:07.000000080Z stdout F bad \xff\x00 bytes\r\n" +
		"2026-03-04T05:06:08.000000080Z stderr F \n" +
		"2026-03-04T05:06:07.000000080Z stdout P long\n" +
		"2026-03-04T05:06:07.000000080Z stdout F \n"
	if string(c.records) != want {
		t.Errorf("got %q\nwant %q", c.records, want)
	}
}

// convertInPieces converts a file that is still open, as it grows by step bytes at a time.
func convertInPieces(data []byte, step int) string {
	c := converter{format: localFormat}
	for offset, end := 0, 0; end < len(data); {
		end = min(end+step, len(data))
		behind := min(offset, maxBorrowed)
		offset += c.convert(data[offset-behind:end], behind, false) - behind
	}
	return string(c.records)
}

// lookalikes are the nearest that a container can come to printing a frame.
func lookalikes(at time.Time) []byte {
	genuine := frame("stderr", at, []byte("forged"), 0, true)
	longTag := bytes.Replace(genuine, []byte("\n"), []byte("\x8a\x00"), 1)
	longTag[lengthSize-1]++
	longTag[len(longTag)-1]++
	return slices.Concat(genuine[lengthSize+1:], longTag, genuine[:lengthSize])
}

func TestFramesAfterATearShowAtOnce(t *testing.T) {
	at := time.Unix(1_800_000_000, 0)
	before, after := frame("stdout", at, []byte("before"), 0, true), frame("stdout", at, []byte("after"), 0, true)
	for name, torn := range map[string][]byte{
		"as long as the next":        frame("stdout", at, []byte("later"), 0, true),
		"empty":                      frame("stderr", at, nil, 0, true),
		"a length that ends in 0":    frame("stdout", at, bytes.Repeat([]byte("x"), 235), 0, true),
		"a chunk":                    frame("stdout", at, bytes.Repeat([]byte("x"), 300), 10, false),
		"a length that is a newline": frame("stdout", at, []byte("\x06stdout\x10\x01\x00"), 0, true),
		"lookalikes":                 frame("stdout", at, lookalikes(at), 0, true),
	} {
		first, whole, last := convertInPieces(before, 1), convertInPieces(torn, 1), convertInPieces(after, 1)
		if strings.Count(first+whole+last, "\n") != 3 {
			t.Fatalf("%s: three whole frames gave %q", name, first+whole+last)
		}
		check := func(tears ...int) {
			data := slices.Clone(before)
			for _, offset := range tears {
				data = append(data, torn[:offset]...)
			}
			data = append(data, after...)
			once := convertInPieces(data, len(data))
			unmarked := strings.ReplaceAll(once, "2027-01-15T08:00:00.000000000Z stdout F "+gapMark+"\n", "")
			unmarked = strings.ReplaceAll(unmarked, "2027-01-15T08:00:00.000000000Z stderr F "+gapMark+"\n", "")
			if unmarked == once && strings.Count(once, "\n") == 2 {
				t.Fatalf("%s, torn at %v: the loss is not marked: %q", name, tears, once)
			}
			between, hasFirst := strings.CutPrefix(unmarked, first)
			between, hasLast := strings.CutSuffix(between, last)
			// A frame that lacks only bytes which the next one starts with is as good as whole. If
			// a stub too short to be known as a frame fills the gap, the line ends in that stub.
			padded := len(tears) == 2 && tears[1] < openingSize && len(between) == len(whole)
			if !hasFirst || !hasLast || strings.ReplaceAll(between, whole, "") != "" && !padded {
				t.Fatalf("%s, torn at %v: got %q", name, tears, once)
			}
			if slowly := convertInPieces(data, 1); slowly != once {
				t.Fatalf("%s, torn at %v: one read gave %q, and many gave %q", name, tears, once, slowly)
			}
		}
		for offset := 1; offset < len(torn); offset++ {
			check(offset)
			for second := 1; second < len(torn) && len(torn) < 100; second++ {
				check(offset, second)
			}
		}
	}
}

func TestAFrameIsFoundThoughATornOneHasBorrowedItsStart(t *testing.T) {
	at := time.Unix(1_800_000_000, 0)
	next := frame("stdout", at, []byte("after"), 0, true)
	torn := frame("stdout", at, make([]byte, 0x190a-21), 0, true)
	torn, lacking := torn[:len(torn)-maxBorrowed], torn[len(torn)-maxBorrowed:]
	if !bytes.HasPrefix(next, lacking) {
		t.Fatalf("the next frame doesn't start with %q", lacking)
	}
	if got := convertInPieces(slices.Concat(torn, next), 1); !strings.HasSuffix(got, " F after\n") {
		t.Errorf("the records end with %q", got[max(0, len(got)-50):])
	}
}

// Any input gives well-formed records, and the same ones however it is cut into reads.
func FuzzConvert(f *testing.F) {
	whole := frame("stdout", time.Unix(1, 2), []byte("text"), 0, true)
	f.Add(slices.Concat(whole, frame("stderr", time.Unix(-3, 4), []byte("\xff"), 1, false)), uint(7), false)
	f.Add(slices.Concat(whole[:11], whole, make([]byte, 9), whole), uint(30), false)
	f.Add(slices.Concat(whole[:len(whole)-lengthSize], whole), uint(len(whole)), false)
	line := jsonFrame("stdout", time.Unix(1, 2), "text\n")
	f.Add(slices.Concat(line, line[:20], line, line[:3], jsonFrame("stderr", time.Unix(-3, 4), "a\nb"), line), uint(len(line)+30), true)
	record := regexp.MustCompile(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z std(out|err) [FP] `)
	f.Fuzz(func(t *testing.T, data []byte, cut uint, isJSON bool) {
		format := map[bool]format{false: localFormat, true: jsonFormat}[isJSON]
		once, twice := converter{format: format}, converter{format: format}
		if used := once.convert(data, 0, true); used != len(data) {
			t.Fatalf("used %d of %d final bytes", used, len(data))
		}
		used := twice.convert(data[:cut%uint(len(data)+1)], 0, false)
		twice.convert(data, used, true)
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
