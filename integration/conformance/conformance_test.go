//go:build integration

// Package conformance runs critest, the CRI project's own suite, unmodified against dockshim.
package conformance

import (
	"encoding/json"
	"flag"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// specsInSuite is the number of specs in critest 1.37.0.
const specsInSuite = 142

var (
	node  = testnode.New(testnode.Config{Tools: []string{"critest", "ginkgo"}})
	focus = flag.String("focus", "", "run and judge only the specs that match this regular expression")
)

func TestMain(m *testing.M) { node.Main(m) }

// spec is one entry of ginkgo's JSON report.
type spec struct {
	ContainerHierarchyTexts []string
	LeafNodeType            string
	LeafNodeText            string
	State                   string
	Failure                 struct{ Message string }
}

func (s spec) name() string {
	return strings.Join(append(slices.Clone(s.ContainerHierarchyTexts), s.LeafNodeText), " ")
}

// message leaves out the dump of a Go value with which a failure may end.
func (s spec) message() string {
	lines := strings.Split(s.Failure.Message, "\n")
	return strings.Join(lines[:min(len(lines), 6)], "\n")
}

// TestCritest wants every spec to pass but the exceptions, and those not to: the list is exact.
func TestCritest(t *testing.T) {
	node.Watch(t)
	excused := slices.DeleteFunc(exceptions(t), func(e exception) bool { return !e.applies })
	var args []string
	for _, e := range excused {
		if e.says == "" {
			args = append(args, "-ginkgo.skip="+e.pattern)
		}
	}
	if *focus != "" {
		args = append(args, "-ginkgo.focus="+*focus)
	}
	specs := runCritest(t, args...)
	if len(specs) != specsInSuite {
		t.Fatalf("critest reported %d specs, want %d", len(specs), specsInSuite)
	}

	passed, matched := 0, make([]int, len(excused))
	for _, s := range specs {
		if !regexp.MustCompile(*focus).MatchString(s.name()) {
			continue
		}
		i := slices.IndexFunc(excused, func(e exception) bool { return regexp.MustCompile(e.pattern).MatchString(s.name()) })
		switch {
		case i < 0 && s.State == "passed":
			passed++
		case i < 0:
			t.Errorf("%s: %s\n%s", s.State, s.name(), s.message())
		case s.State == "passed":
			t.Errorf("passed, though listed as an exception: %s", s.name())
		case !strings.Contains(s.Failure.Message, excused[i].says):
			t.Errorf("%s, but not with %q: %s\n%s", s.State, excused[i].says, s.name(), s.message())
		}
		if i >= 0 {
			matched[i]++
		}
	}
	t.Logf("%3d specs passed on the %s set-up", passed, node.Setup)
	for i, e := range excused {
		t.Logf("%3d did not: %s", matched[i], e.cause)
		if matched[i] != e.count && *focus == "" {
			t.Errorf("%q matches %d specs, want %d", e.pattern, matched[i], e.count)
		}
	}
}

// critest streams over SPDY unless told otherwise.
func TestCritestOverWebSocket(t *testing.T) {
	node.Watch(t)
	const streaming = "Streaming"
	ran := 0
	for _, s := range runCritest(t, "-ginkgo.focus="+streaming, "-websocket-exec", "-websocket-attach", "-websocket-portforward") {
		if !strings.Contains(s.name(), streaming) {
			continue
		}
		if ran++; s.State != "passed" {
			t.Errorf("%s: %s\n%s", s.State, s.name(), s.message())
		}
	}
	testnode.Equal(t, "streaming specs", ran, 5)
}

func runCritest(t *testing.T, args ...string) []spec {
	dir := t.TempDir()
	// Specs mostly wait, so more of them run at once than a small machine has cores.
	args = append(args, "-parallel=4", "-nri-socket="+testnode.NRISocket, "-ginkgo.no-color", "-ginkgo.json-report="+filepath.Join(dir, "report.json"))
	cmd := exec.CommandContext(t.Context(), "critest", args...)
	cmd.Dir = dir
	// Its status says only that some spec failed. The report says which.
	output, err := cmd.CombinedOutput()
	testnode.WriteFile(t, "/var/log/"+t.Name()+".log", string(output))
	reports, _ := filepath.Glob(filepath.Join(dir, "report.json"))
	if len(reports) == 0 {
		t.Fatalf("critest wrote no report: %v\n%s", err, output)
	}

	var suites []struct{ SpecReports []spec }
	testnode.Must(t, json.Unmarshal([]byte(testnode.ReadFile(t, reports[0])), &suites))
	var specs []spec
	for _, suite := range suites {
		for _, s := range suite.SpecReports {
			if s.LeafNodeType == "It" {
				specs = append(specs, s)
			} else if s.State != "passed" {
				t.Errorf("%s %s: %s", s.LeafNodeType, s.State, s.Failure.Message)
			}
		}
	}
	return specs
}
