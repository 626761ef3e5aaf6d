package records

import (
	"os"
	"path/filepath"
	"testing"
)

func TestALinkIsNeverMissingWhileItIsReplaced(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "link")
	if err := os.Symlink("left by a crash", filepath.Join(dir, tempPrefix+"link.next")); err != nil {
		t.Fatal(err)
	}
	if err := Link("old", path); err != nil {
		t.Fatal(err)
	}
	replaced := make(chan error)
	go func() {
		var err error
		for i := 0; i < 1000 && err == nil; i++ {
			err = Link("new", path)
		}
		replaced <- err
	}()
	missing := 0
	for {
		select {
		case err := <-replaced:
			target, _ := os.Readlink(path)
			if left, _ := os.ReadDir(dir); err != nil || missing > 0 || target != "new" || len(left) != 1 {
				t.Errorf("the link was missing %d times, and leads to %q among %v: %v", missing, target, left, err)
			}
			return
		default:
			if _, err := os.Lstat(path); err != nil {
				missing++
			}
		}
	}
}
