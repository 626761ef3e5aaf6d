package image

import (
	"strings"
	"testing"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

func TestPinsTakeNamesIDsAndPatterns(t *testing.T) {
	id := "sha256:" + strings.Repeat("1", 64)
	image := translate.Image{ID: id}.WithNames([]string{"nginx:1.25", "reg.example:5000/team/web/app:v2"})
	for ref, want := range map[string]bool{
		id: true, "nginx:1.25": true, "nginx": false, "nginx:*": true, "nginx:1.2*": true, "nginx:2*": false, "ngin*": true,
		"docker.io/*": true, "reg.example:5000/team/*": true, "*/app": true, "*/web": false, "*:v2": true, "reg.example/*": false, "n.inx*": false,
	} {
		pins, err := parsePatterns([]string{ref})
		if err != nil || pins.match(image) != want {
			t.Errorf("%s: want a match to be %v, and got the error %v", ref, want, err)
		}
	}
	for _, ref := range []string{"", "Not A Name", "app:[12]*", "a b*"} {
		if _, err := parsePatterns([]string{ref}); err == nil || !strings.Contains(err.Error(), ref) {
			t.Errorf("%q: got %v, want an error that quotes it", ref, err)
		}
	}
}
