package node

import (
	"slices"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/docker"
)

func withDefault(runtime string) *Node {
	return &Node{Daemon: &docker.Daemon{DefaultRuntime: runtime, Runtimes: map[string]docker.Runtime{
		"runc":      {Command: []string{"runc"}},
		"katana":    {Command: []string{"/opt/kata/bin/crun", "--root=/run/runsc"}},
		"wasm":      {Shim: "io.containerd.wasmtime.v1"},
		"dockshim":  {Command: []string{wrapper.Path}},
		"ours":      {Shim: wrapper.ShimRuntime},
		"gVisor":    {Command: []string{"/bin/sandbox"}},
		"kata-qemu": {},
		"program":   {Command: []string{"/usr/local/bin/runsc", "--platform=kvm"}},
		"type":      {Shim: "io.containerd.kata-clh.v2"},
		"path":      {Shim: "/usr/bin/containerd-shim-runsc-v1"},
	}}}
}

func TestSandboxingRuntimesAreRefusedByName(t *testing.T) {
	for handler, kind := range map[string]string{
		"gVisor": "gVisor", "kata-qemu": "Kata", "program": "gVisor", "type": "Kata", "path": "gVisor", "io.containerd.runsc.v1": "gVisor",
	} {
		_, named := withDefault("runc").RuntimeForPod(handler)
		_, unnamed := withDefault(handler).RuntimeForPod("")
		for _, err := range []error{named, unnamed} {
			if err == nil || !strings.Contains(err.Error(), `"`+handler+`" is `+kind) {
				t.Errorf("%s: got %v, want a refusal of %s", handler, err, kind)
			}
		}
	}
}

func TestPodsGetRuncWhereTheWrapperIsTheDefault(t *testing.T) {
	for runtime, want := range map[string]string{"dockshim": "runc", "ours": "runc", wrapper.ShimRuntime: "runc", "katana": "katana"} {
		for _, handler := range []string{"", DockerHandler} {
			if got, err := withDefault(runtime).RuntimeForPod(handler); err != nil || got != want {
				t.Errorf("with the default %s, the handler %q: got %q, %v; want %q", runtime, handler, got, err, want)
			}
		}
	}
}

func TestHandlersAreThoseThatCanRunPods(t *testing.T) {
	for runtime, want := range map[string][]string{
		"runc":    {"", "docker", "katana", "runc", "wasm"},
		"program": {"katana", "runc", "wasm"},
	} {
		if got := withDefault(runtime).Handlers(); !slices.Equal(got, want) {
			t.Errorf("with the default %s: got %q, want %q", runtime, got, want)
		}
	}
}
