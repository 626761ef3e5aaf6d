//go:build linux

package oci

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// Each folder of testdata has the edits.json that a dockshim wrote, and the spec.json that they make of docker-spec.json.
// A sample is never changed: a new field gets a new one. All are from real containers, but for fa87c66-cgroup-v2, which
// that release's code encoded, and for the writable cgroup in node-settings.
func samples(t *testing.T) (folders []Folder) {
	files, err := filepath.Glob("testdata/*/" + editsFile)
	must(t, err)
	for _, file := range files {
		folders = append(folders, Folder(filepath.Dir(file)))
	}
	return folders
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func TestStoredEditsKeepTheirMeaning(t *testing.T) {
	for _, sample := range samples(t) {
		t.Run(sample.ID(), func(t *testing.T) {
			e, err := sample.Load()
			must(t, err)
			wantEdited(t, read(t, "testdata/docker-spec.json"), e.applyToSpec, read(t, sample.Path("spec.json")))

			again := Folder(t.TempDir())
			must(t, again.Save(e))
			want := strings.Replace(read(t, sample.Path(editsFile)), `,"limits":{}`, "", 1) // It says nothing.
			wantEdited(t, read(t, again.Path(editsFile)), func(object) error { return nil }, want)
		})
	}
}

// noteFields notes, for each field of our own types in a value, whether it has been seen set.
func noteFields(v reflect.Value, set map[string]bool) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			noteFields(v.Elem(), set)
		}
	case reflect.Map, reflect.Slice:
		for _, item := range v.Seq2() {
			noteFields(item, set)
		}
	case reflect.Struct:
		if v.Type().PkgPath() != reflect.TypeFor[Edits]().PkgPath() {
			return
		}
		for field, value := range v.Fields() {
			name := v.Type().Name() + "." + field.Name
			set[name] = set[name] || !value.IsZero()
			noteFields(value, set)
		}
	}
}

func TestEveryFieldOfTheEditsHasASample(t *testing.T) {
	set := map[string]bool{}
	noteFields(reflect.ValueOf(Edits{}), set)
	for _, sample := range samples(t) {
		e, err := sample.Load()
		must(t, err)
		noteFields(reflect.ValueOf(e), set)
	}
	for _, name := range slices.Sorted(maps.Keys(set)) {
		if !set[name] {
			t.Errorf("no sample in testdata sets %s", name)
		}
	}
}
