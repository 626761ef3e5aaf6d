package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFileIsReadAfreshWithinTheBudget(t *testing.T) {
	for _, budget := range []int64{0, 1} {
		h, path := &Host{}, filepath.Join(t.TempDir(), "dev")
		h.spareFDs.Store(budget)
		f := h.File(path)
		if _, err := f.Read(nil); !errors.Is(err, fs.ErrNotExist) || h.spareFDs.Load() != budget {
			t.Errorf("a missing file: %v, with %d of %d descriptors spare", err, h.spareFDs.Load(), budget)
		}
		for _, content := range []string{strings.Repeat("long\n", 2000), "short\n"} {
			if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
			if got, err := f.Read(nil); string(got) != content || h.spareFDs.Load() != 0 {
				t.Errorf("got %d bytes of %d, and %v, with %d descriptors spare", len(got), len(content), err, h.spareFDs.Load())
			}
		}
		f.Close()
		f.Close()
		if _, err := f.Read(nil); !errors.Is(err, fs.ErrNotExist) || h.spareFDs.Load() != budget {
			t.Errorf("after Close: %v, with %d of %d descriptors spare", err, h.spareFDs.Load(), budget)
		}
	}
}
