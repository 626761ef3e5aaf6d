package cgroup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
)

func TestPlacementPath(t *testing.T) {
	for _, c := range []struct {
		target  string
		systemd bool
		want    string // a path, or part of the refusal
	}{
		{"/runtime/", true, "/runtime"},
		{"/podruntime.slice", false, "/podruntime.slice"},
		{"/podruntime.slice", true, "/podruntime.slice/dockshim-podruntime.scope"},
		{"/podruntime.slice/dockshim-podruntime.scope", true, "/podruntime.slice/dockshim-podruntime.scope"},
		{"/a.slice/a-b.slice", true, "/a.slice/a-b.slice/dockshim-a-b.scope"},
		{"/system.slice/docker.service", true, "/system.slice/docker.service"},
		{"/kubepods-runtime", false, "/kubepods-runtime"},
		{"/a-b.slice", true, "keeps that slice, /a.slice/a-b.slice"},
		{"/a b.slice", true, "not a valid name"},
		{"/-.slice", true, "keeps that slice"},
		{"runtime", false, "not an absolute path"},
		{"/a/../..", false, `".."`},
		{"//.", false, "the root"},
		{"/kubepods", false, "pods' tree"},
		{"/root/kubepods/burstable", false, "pods' tree"},
		{"/kubepods.slice/kubepods-x.slice", true, "pods' tree"},
		{"/kubelet.slice/kubelet-kubepods.slice/x", true, "pods' tree"},
	} {
		p, err := new(Host).NewDaemonCgroup(c.target, c.systemd)
		if strings.HasPrefix(c.want, "/") {
			if err != nil || p.Path() != c.want {
				t.Errorf("%+v: got %+v, %v", c, p, err)
			}
		} else if !errdefs.IsInvalidArgument(err) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestPlacementLimitsMemoryOnV2(t *testing.T) {
	root := t.TempDir()
	if err := os.MkdirAll(filepath.Join(root, "a/b"), 0o755); err != nil {
		t.Fatal(err)
	}
	for file, text := range map[string]string{"cgroup.subtree_control": "", "a/cgroup.subtree_control": "", "a/b/memory.max": "max\n"} {
		if err := os.WriteFile(filepath.Join(root, file), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	h := &Host{root: root, unified: root}
	for bytes, want := range map[int64]string{1 << 30: "1073741824", 0: "max"} {
		err := h.SetMemoryLimit(t.Context(), "/a/b", "", bytes)
		text, _ := os.ReadFile(filepath.Join(root, "a/b/memory.max"))
		if got, _ := h.MemoryLimit("/a/b"); err != nil || got != bytes || string(text) != want {
			t.Errorf("asked for %d, got %d from %q, %v", bytes, got, text, err)
		}
	}
	p, err := h.NewDaemonCgroup("/a/uncounted", false)
	if err == nil {
		err = p.CountMemory(t.Context())
	}
	if err != nil {
		t.Error(err)
	}
	if got, _ := os.ReadFile(filepath.Join(root, "a/cgroup.subtree_control")); !strings.Contains(string(got), "+memory") {
		t.Errorf("the parent enables %q", got)
	}
	if pid := os.Getpid(); !h.Accounts("/a/b", pid) || h.Accounts("/a", pid) || h.Accounts("/", pid) {
		t.Error("only a cgroup with memory files, below the root, has a usage of its own")
	}
}
