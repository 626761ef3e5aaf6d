package network

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWhichConfigIsInForce(t *testing.T) {
	const broken, removed = "{", "-"
	good := func(name string) string { return fmt.Sprintf(`{"cniVersion":"1.0.0","name":%q,"type":"plugin"}`, name) }
	steps := []struct{ file, content, want, problem string }{
		{"plugin", "", "", "no CNI config"},
		{"20.conf", broken, "", "20.conf"},
		// The next file's network may enforce none of the first one's policies.
		{"90.conf", good("spare"), "", "20.conf"},
		{"20.conf", good("first"), "first", ""},
		{"20.conf", broken, "first", "20.conf"},
		{"20.conf", `{"name":"first","type":"absent"}`, "first", "absent"},
		{"20.conf", `{"name":"first","Plugins":[{"type":"plugin"}]}`, "", `"plugins"`},
		{"20.conf", `{"name":"first","plugins":[]}`, "", "no plugins"},
		{"20.conf", `{"name":"first","plugins":null}`, "", "plugins"},
		{"20.conf", `{"name":"first","plugins":[null]}`, "", "type"},
		{"20.conf", `null`, "", "name"},
		{"20.conf", `{"name":"a/b","type":"plugin"}`, "", "name"},
		{"20.conf", `{"name":"first","type":"plugin","ipam":{"type":"served-by-the-plugin"}}`, "first", ""},
		{"10.conf", broken, "first", "10.conf"},
		{"20.conf", good("edited"), "edited", "10.conf"},
		{"90.conf", removed, "edited", "10.conf"},
		// An add-on that was taken away must not come back while the next is being installed.
		{"20.conf", removed, "", "10.conf"},
		{"10.conf", good("second"), "second", ""},
		{"10.conf", good("third"), "third", ""},
		{"10.conf", broken, "third", "10.conf"},
	}
	for _, restarts := range []bool{false, true} {
		dir := t.TempDir()
		stateDir := t.TempDir()
		open := func() *Network {
			n, err := Open(Options{ConfDir: dir, BinDirs: []string{dir}}, stateDir)
			if err != nil {
				t.Fatal(err)
			}
			return n
		}
		n := open()
		for i, step := range steps {
			path := filepath.Join(dir, step.file)
			err := os.WriteFile(path, []byte(step.content), 0o600)
			if step.content == removed {
				err = os.Remove(path)
			}
			if err != nil {
				t.Fatal(err)
			}
			if restarts {
				n = open()
			}
			got := n.Status()
			if got.Name != step.want || got.Ready() != (step.want != "") || (got.Problem == nil) != (step.problem == "") || !strings.Contains(fmt.Sprint(got.Problem), step.problem) {
				t.Errorf("step %d, with restarts %v: got %+v, want %+v", i, restarts, got, step)
			}
		}
	}
}
