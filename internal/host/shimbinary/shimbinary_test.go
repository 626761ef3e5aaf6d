package shimbinary

import (
	"os"
	"path/filepath"
	"testing"
)

func TestACopyIsReplacedOnlyWhenItDiffers(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "bin")
	install := func(content string) os.FileInfo {
		t.Helper()
		path, err := put([]byte(content), dir, 0o700)
		if err != nil {
			t.Fatal(err)
		}
		got, _ := os.ReadFile(path)
		info, err := os.Stat(path)
		if err != nil || string(got) != content || info.Mode() != 0o755 {
			t.Fatalf("the copy of %q is %q, %v, %v", content, got, info, err)
		}
		return info
	}
	first := install("old")
	if again := install("old"); !os.SameFile(first, again) {
		t.Error("the same program was copied again, which repeats the trials")
	}
	if next := install("new"); os.SameFile(first, next) {
		t.Error("a program that may be running was written in place")
	}
	if err := os.Chmod(filepath.Join(dir, first.Name()), 0o644); err != nil {
		t.Fatal(err)
	}
	install("new")
}
