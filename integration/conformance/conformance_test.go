//go:build integration

// Package conformance runs critest, the CRI project's own suite, unmodified against dockshim.
package conformance

import (
	"flag"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/ginkgo"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// specsInSuite is the number of specs in critest 1.37.0.
const specsInSuite = 142

var (
	// Two specs keep a plugin from answering for 2 s, which is the default limit here and on containerd.
	node  = testnode.New(testnode.Config{Tools: []string{"critest", "ginkgo"}, Flags: []string{"--nri-request-timeout=20s"}})
	focus = flag.String("focus", "", "run and judge only the specs that match this regular expression")
)

func TestMain(m *testing.M) { node.Main(m) }

// TestCritest wants every spec to pass but the exceptions, and those not to: the list is exact.
func TestCritest(t *testing.T) {
	node.Watch(t)
	excused := exceptions(t)
	args := excused.SkipFlags("-ginkgo.skip")
	if *focus != "" {
		args = append(args, "-ginkgo.focus="+*focus)
	}
	specs := runCritest(t, args...)
	if len(specs) != specsInSuite {
		t.Fatalf("critest reported %d specs, want %d", len(specs), specsInSuite)
	}
	excused.Judge(t, specs, *focus)
}

// critest streams over SPDY unless told otherwise.
func TestCritestOverWebSocket(t *testing.T) {
	node.Watch(t)
	const streaming = "Streaming"
	ran := 0
	for _, s := range runCritest(t, "-ginkgo.focus="+streaming, "-websocket-exec", "-websocket-attach", "-websocket-portforward") {
		if !strings.Contains(s.Name(), streaming) {
			continue
		}
		ran++
		if s.State != "passed" {
			t.Errorf("%s: %s\n%s", s.State, s.Name(), s.Message())
		}
	}
	testnode.Equal(t, "streaming specs", ran, 5)
}

func runCritest(t *testing.T, args ...string) []ginkgo.Spec {
	dir := t.TempDir()
	report := filepath.Join(dir, "report.json")
	// Specs mostly wait, so more of them run at once than a small machine has cores.
	args = append(args, "-parallel=4", "-nri-socket="+testnode.NRISocket, "-ginkgo.no-color", "-ginkgo.json-report="+report)
	cmd := exec.CommandContext(t.Context(), "critest", args...)
	cmd.Dir = dir
	return ginkgo.Run(t, cmd, report)
}
