package cgroup

import (
	"os"
	"path/filepath"
	"testing"
)

func TestOOMGroupIsRestoredOnlyWhereItWasAskedFor(t *testing.T) {
	root := t.TempDir()
	file := filepath.Join(root, oomGroupFile)
	for _, name := range []string{file, filepath.Join(root, "cgroup.controllers")} {
		if err := os.WriteFile(name, []byte("0"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	h, err := Open(root)
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct{ asked, want string }{{"memory.high", "0"}, {oomGroupFile, "1"}} {
		err := h.RestoreOOMGroup("/", map[string]string{step.asked: "1"})
		if got, _ := os.ReadFile(file); err != nil || string(got) != step.want {
			t.Errorf("with %s: got %q, %v", step.asked, got, err)
		}
	}
}
