package docker

import "testing"

func TestBytesAreCountedWhicheverMessagesAreDropped(t *testing.T) {
	message := func(status string, current, total int64) (m layerProgress) {
		m.Status, m.Detail.Current, m.Detail.Total = status, current, total
		return m
	}
	begun, complete, done := message("Downloading", 10, 100), message("Download complete", 0, 0), message("Pull complete", 0, 0)
	for name, test := range map[string]struct {
		messages []layerProgress
		want     int64
	}{
		"none":                       {[]layerProgress{begun, message("Downloading", 60, 100), complete, message("Extracting", 5, 100), done}, 100},
		"the end of the download":    {[]layerProgress{begun, done}, 100},
		"all of the download":        {[]layerProgress{message("Extracting", 5, 100), done}, 100},
		"a pull that broke off":      {[]layerProgress{begun, message("Retrying in 5 seconds", 0, 0)}, 10},
		"a layer that was just kept": {[]layerProgress{message("Already exists", 0, 0), message("Extracting", 1, 0), done}, 0},
	} {
		var got int64
		d := downloads{add: func(bytes int64) { got += bytes }, layers: map[string]*download{}}
		for _, m := range test.messages {
			d.heard("layer", m)
		}
		if got != test.want {
			t.Errorf("%s: counted %d bytes, want %d", name, got, test.want)
		}
	}
}
