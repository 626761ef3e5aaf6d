//go:build linux

package wrapper

import (
	"encoding/json"
	"path/filepath"
	"reflect"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

// Each folder of testdata has the launch.json of a real container, with the test node's own folders taken off its PATH.
// A sample is never changed: a new field gets a new one.
func TestStoredInvocationsOpenWhole(t *testing.T) {
	r, set := newRig(t), map[string]bool{}
	files, err := filepath.Glob("testdata/*/launch.json")
	must(t, err)
	for _, file := range files {
		l, err := oci.Folder(filepath.Dir(file)).LoadInvocation()
		must(t, err)
		again, err := json.Marshal(l)
		must(t, err)
		r.equalJSON(file, string(again), r.read(file))
		if len(l.Rlimits) != unix.RLIMIT_RTTIME+1 || l.Rlimits[unix.RLIMIT_STACK] != (unix.Rlimit{Cur: 8 << 20, Max: unix.RLIM_INFINITY}) {
			t.Errorf("%s: got the rlimits %v", file, l.Rlimits)
		}
		for field, value := range reflect.ValueOf(l).Fields() {
			set[field.Name] = set[field.Name] || !value.IsZero()
		}
	}
	for field := range reflect.TypeFor[oci.Invocation]().Fields() {
		if !set[field.Name] {
			t.Errorf("no sample in testdata sets %s", field.Name)
		}
	}
}
