package textfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestEachWayOfSavingGivesTheSameText(t *testing.T) {
	const want = `{"a": 1}`
	letters, path := strings.Split(want, ""), filepath.Join(t.TempDir(), "file")
	for _, saved := range []string{
		want, "\xef\xbb\xbf" + want, "\xff\xfe" + strings.Join(letters, "\x00") + "\x00", "\xfe\xff\x00" + strings.Join(letters, "\x00"),
	} {
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := Read(path); string(got) != want || err != nil {
			t.Errorf("%q: got %q, %v", saved, got, err)
		}
	}
}

func TestWhatIsNoSmallFileIsRefusedByName(t *testing.T) {
	dir := t.TempDir()
	pipe, large := filepath.Join(dir, "pipe"), filepath.Join(dir, "large")
	if unix.Mkfifo(pipe, 0o600) != nil || os.WriteFile(large, make([]byte, MaxSize+1), 0o600) != nil {
		t.Fatal("cannot make the files")
	}
	for _, path := range []string{dir, pipe, large, "/dev/zero", filepath.Join(dir, "absent")} {
		if _, err := Read(path); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
