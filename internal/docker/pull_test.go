package docker

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestPullMessagesSayWhatAPullWaitsFor(t *testing.T) {
	const pull = `{"status":"Pulling from app","id":"1"}
		{"status":"Pulling fs layer","id":"a"}
		{"status":"Downloading","id":"a","progressDetail":{"current":10}}
		{"status":"Downloading","id":"a","progressDetail":{"current":10}}
		{"status":"Waiting","id":"b"}
		{"status":"Extracting","id":"a"}
		{"status":"Pull complete","id":"a"}
		{"status":"Download complete","id":"b"}
		{"errorDetail":{"message":"no space left"}}`
	rest := []pullProgress{{holdsSlot: true}, {holdsSlot: true}, {local: true, downloaded: 1}, {queued: true, downloaded: 1}, {local: true, downloaded: 2}}
	for queuesSilently, first := range map[bool][]pullProgress{false: {{}, {holdsSlot: true}}, true: {{queued: true}, {queued: true}}} {
		var got []pullProgress
		err := followPull(strings.NewReader(pull), queuesSilently, func(p pullProgress) { got = append(got, p) }, downloads{})
		if want := slices.Concat(first, rest); !slices.Equal(got, want) || err == nil || err.Error() != "no space left" {
			t.Errorf("queues silently %v: got %+v, %v; want %+v", queuesSilently, got, err, want)
		}
	}
}

func TestWhenAPullCountsAsStalled(t *testing.T) {
	const never = 0
	queued, downloading := pullProgress{queued: true}, pullProgress{holdsSlot: true}
	for name, test := range map[string]struct {
		pull    pullProgress
		other   pullProgress // reported each minute for ten, before that pull ends
		timeout time.Duration
		want    time.Duration
	}{
		"queued behind a download":       {queued, downloading, 2 * time.Minute, 12 * time.Minute},
		"queued beside another in line":  {queued, queued, 2 * time.Minute, 2 * time.Minute},
		"queued beside an unpacking one": {queued, pullProgress{local: true}, 2 * time.Minute, 2 * time.Minute},
		"silent in its slot":             {downloading, downloading, 2 * time.Minute, 2 * time.Minute},
		"no answer from the registry":    {pullProgress{}, downloading, 2 * time.Minute, 2 * time.Minute},
		"unpacking":                      {pullProgress{local: true}, queued, 2 * time.Minute, never},
		"no deadline":                    {downloading, queued, 0, never},
	} {
		synctest.Test(t, func(t *testing.T) {
			var slots slotUse
			start, stalled := time.Now(), make(chan time.Duration, 1)
			pull := watchPull(&slots, test.timeout, pullProgress{}, func() { stalled <- time.Since(start) })
			pull.report(test.pull)
			other := watchPull(&slots, test.timeout, pullProgress{}, func() {})
			for range 10 {
				other.report(test.other)
				time.Sleep(time.Minute)
			}
			other.stop()
			time.Sleep(time.Hour)
			pull.stop()
			close(stalled)
			if got := <-stalled; got != test.want || slots.holders != 0 {
				t.Errorf("%s: stalled after %v, want %v; %d slots are still held", name, got, test.want, slots.holders)
			}
		})
	}
}
