package network

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/internal/state"
	pb "github.com/dockshim/dockshim/proto"
)

func TestWhichConfigIsInForce(t *testing.T) {
	const broken, removed = "{", "-"
	good := func(name string) string { return fmt.Sprintf(`{"cniVersion":"1.0.0","name":%q,"type":"plugin"}`, name) }
	steps := []struct{ file, content, want, problem string }{
		{"plugin", "", "", "no CNI config"},
		{"20.conf", broken, "", "20.conf"},
		{"90.conf", good("spare"), "spare", "20.conf"},
		{"20.conf", good("first"), "first", ""},
		{"20.conf", broken, "first", "20.conf"},
		{"10.conf", broken, "first", "10.conf"},
		{"90.conf", removed, "first", "20.conf"},
		// An add-on that was taken away must not come back while the next is being installed.
		{"20.conf", removed, "", "10.conf"},
		{"10.conf", good("second"), "second", ""},
		{"10.conf", good("third"), "third", ""},
		{"10.conf", broken, "third", "10.conf"},
	}
	for _, restarts := range []bool{false, true} {
		dir := t.TempDir()
		store, err := state.Open[*pb.CNIConfigRecord](t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		options := Options{ConfDir: dir, BinDirs: []string{dir}, LastGood: store}
		n := New(options)
		for i, step := range steps {
			path := filepath.Join(dir, step.file)
			if err = os.WriteFile(path, []byte(step.content), 0o600); step.content == removed {
				err = os.Remove(path)
			}
			if err != nil {
				t.Fatal(err)
			}
			if restarts {
				n = New(options)
			}
			got := n.Status()
			if got.Name != step.want || got.Ready() != (step.want != "") || (got.Problem == nil) != (step.problem == "") || !strings.Contains(fmt.Sprint(got.Problem), step.problem) {
				t.Errorf("step %d, with restarts %v: got %+v, want %+v", i, restarts, got, step)
			}
		}
	}
}
