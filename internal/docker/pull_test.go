package docker

import (
	"slices"
	"strings"
	"testing"
)

func TestOnlyNewsFromADownloadCountsAgainstTheDeadline(t *testing.T) {
	const pull = `{"status":"Pulling from app","id":"1"}
		{"status":"Downloading","id":"a","progressDetail":{"current":10}}
		{"status":"Downloading","id":"a","progressDetail":{"current":10}}
		{"status":"Waiting","id":"b"}
		{"status":"Extracting","id":"a"}
		{"status":"Pull complete","id":"a"}
		{"status":"Download complete","id":"b"}
		{"errorDetail":{"message":"no space left"}}`
	var got []bool
	err := followPull(strings.NewReader(pull), func(downloading bool) { got = append(got, downloading) })
	if want := []bool{true, true, true, false, true, false}; !slices.Equal(got, want) || err == nil || err.Error() != "no space left" {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}
