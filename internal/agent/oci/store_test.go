//go:build linux

package oci

import (
	"errors"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantNames(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if !slices.Equal(got, want) {
		t.Errorf("the folder has %q, want %q", got, want)
	}
}

func TestEditsAreReplacedWholeAndKeptPrivate(t *testing.T) {
	folder := Store(t.TempDir()).Folder("app")
	must(t, folder.Save(&Edits{Runtime: []string{"runc"}, Ambient: []string{"CAP_KILL"}}))
	reader, err := os.Open(folder.Path(editsFile))
	must(t, err)
	defer reader.Close()

	want := &Edits{Runtime: []string{"crun"}, HolderPID: 7}
	must(t, folder.Save(want))
	if got, err := folder.Load(); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	wantNames(t, string(folder), editsFile)
	old, oldErr := reader.Stat()
	file, fileErr := os.Stat(folder.Path(editsFile))
	dir, dirErr := os.Stat(string(folder))
	must(t, errors.Join(oldErr, fileErr, dirErr))
	if os.SameFile(old, file) {
		t.Error("the file was written in place, where a wrapper may be reading it")
	}
	if file.Mode().Perm() != 0o600 || dir.Mode().Perm() != 0o700 {
		t.Errorf("the modes are %v and %v", file.Mode(), dir.Mode())
	}
}

func TestEditsThatAreNotKnownInFullAreRefused(t *testing.T) {
	folder := Folder(t.TempDir())
	if _, err := folder.Load(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("without a file: got %v", err)
	}
	for text, words := range map[string]string{
		"": "EOF", `{"runtime": ["ru`: "EOF", "null": "no runtime", `{"runtime": []}`: "no runtime", `{"runtime": "runc"}`: "unmarshal",
		`{"runtime": ["runc"], "newer": 1}`:                               `"newer"`,
		`{"runtime": ["runc"], "mounts": {"/data": {"newer": 1}}}`:        `"newer"`,
		`{"runtime": ["runc"], "adjustment": {"removed": {"newer": []}}}`: `"newer"`,
	} {
		must(t, os.WriteFile(folder.Path(editsFile), []byte(text), 0o600))
		if e, err := folder.Load(); e != nil || err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %+v, %v; want an error with %s", text, e, err, words)
		}
	}
}

func TestRemoveSparesAnImagesFiles(t *testing.T) {
	store := Store(t.TempDir())
	folder := store.Folder("app")
	layer := folder.Path(scratchDir + "/0")
	must(t, errors.Join(folder.Save(&Edits{}), os.MkdirAll(layer, 0o700)))
	if folder.Remove() == nil {
		t.Error("a folder was removed while a layer was still in it")
	}
	must(t, os.Remove(layer))
	must(t, folder.Remove())
	wantNames(t, string(store))
	must(t, folder.Remove())
}

func TestPruneRemovesOnlyWhatIsUnwantedAndOld(t *testing.T) {
	store := Store(t.TempDir() + "/store")
	unwanted := func(id string) bool { return id != "wanted" }
	must(t, store.Prune(time.Minute, unwanted))
	// A clock that has stepped back makes a folder from the future.
	for id, age := range map[string]time.Duration{"wanted": time.Hour, "old": time.Hour, "recent": 0, "future": -time.Hour} {
		folder := store.Folder(id)
		must(t, errors.Join(folder.Save(&Edits{}), os.Chtimes(string(folder), time.Time{}, time.Now().Add(-age))))
	}
	must(t, store.Prune(30*time.Minute, unwanted))
	wantNames(t, string(store), "recent", "wanted")
}
