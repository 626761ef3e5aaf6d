// Package ginkgo judges the report of another project's test suite against an exact list of exceptions.
package ginkgo

import (
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// Spec is one entry of ginkgo's JSON report.
type Spec struct {
	ContainerHierarchyTexts []string
	LeafNodeType            string
	LeafNodeText            string
	State                   string
	Failure                 struct{ Message string }
}

// Name is the spec's full text.
func (s Spec) Name() string {
	return strings.Join(append(slices.Clone(s.ContainerHierarchyTexts), s.LeafNodeText), " ")
}

// Message leaves out the dump of a Go value with which a failure may end.
func (s Spec) Message() string {
	lines := strings.Split(s.Failure.Message, "\n")
	return strings.Join(lines[:min(len(lines), 6)], "\n")
}

// Run runs a suite that writes its JSON report to the given path, and returns its specs. The output goes to the node's logs.
func Run(t testnode.T, suite *exec.Cmd, report string) (specs []Spec) {
	// Its status says only that some spec failed. The report says which.
	output, err := suite.CombinedOutput()
	testnode.WriteFile(t, "/var/log/"+t.Name()+".log", string(output))
	text, readErr := os.ReadFile(report)
	if readErr != nil {
		t.Fatalf("the suite wrote no report: %v\n%s", err, output)
	}
	var suites []struct{ SpecReports []Spec }
	testnode.Must(t, json.Unmarshal(text, &suites))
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

// Exception is a group of specs that don't pass.
type Exception struct {
	Applies bool
	Pattern string
	Count   int
	// Says is part of the message with which each spec fails or skips itself. Without it they are not run.
	Says  string
	Cause string
}

// Exceptions is a suite's whole list.
type Exceptions []Exception

func (all Exceptions) applying() Exceptions {
	return slices.DeleteFunc(slices.Clone(all), func(e Exception) bool { return !e.Applies })
}

// SkipFlags gives one flag of that name for each group that is not run.
func (all Exceptions) SkipFlags(name string) (flags []string) {
	for _, e := range all.applying() {
		if e.Says == "" {
			flags = append(flags, name+"="+e.Pattern)
		}
	}
	return flags
}

// Judge wants every spec to pass but the exceptions, and those not to. With a focus, it judges only the specs that match.
func (all Exceptions) Judge(t testnode.T, specs []Spec, focus string) {
	excused := all.applying()
	passed, matched := 0, make([]int, len(excused))
	for _, s := range specs {
		if !regexp.MustCompile(focus).MatchString(s.Name()) {
			continue
		}
		i := slices.IndexFunc(excused, func(e Exception) bool { return regexp.MustCompile(e.Pattern).MatchString(s.Name()) })
		switch {
		case i < 0 && s.State == "passed":
			passed++
		case i < 0:
			t.Errorf("%s: %s\n%s", s.State, s.Name(), s.Message())
		case s.State == "passed":
			t.Errorf("passed, though listed as an exception: %s", s.Name())
		case !strings.Contains(s.Failure.Message, excused[i].Says):
			t.Errorf("%s, but not with %q: %s\n%s", s.State, excused[i].Says, s.Name(), s.Message())
		}
		if i >= 0 {
			matched[i]++
		}
	}
	t.Logf("%3d specs passed", passed)
	for i, e := range excused {
		t.Logf("%3d did not: %s", matched[i], e.Cause)
		if matched[i] != e.Count && focus == "" {
			t.Errorf("%q matches %d specs, want %d", e.Pattern, matched[i], e.Count)
		}
	}
}
