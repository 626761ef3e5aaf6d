//go:build integration

package parity

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// A difference is one row of the manual's table, with the facts that it excuses.
type difference struct {
	what, containerd, dockshim, why string
	oldDocker, newDocker            bool // Only a Docker before 28 differs; only a later one does.
	noPause                         bool // Only pods with a holder process differ.
	excuses                         []excuse
}

// An excuse holds regular expressions that must each match in whole. An empty one matches anything.
// A fact that one runtime lacks has the value "-" there.
type excuse struct{ shape, fact, theirs, ours string }

func (e excuse) covers(shape, fact, theirs, ours string) bool {
	matches := func(pattern, text string) bool {
		return pattern == "" || regexp.MustCompile("^(?s:"+pattern+")$").MatchString(text)
	}
	return matches(e.shape, shape) && matches(e.fact, fact) && matches(e.theirs, theirs) && matches(e.ours, ours)
}

type judge struct {
	rows []difference

	mu            sync.Mutex
	used          map[excuse]bool
	shapes, facts int
}

func newJudge(newDocker bool) *judge {
	rows := slices.Clone(differences)
	if testnode.UsesPause() {
		rows = append(rows, pauseDifferences...)
	}
	if testnode.UsesPlain() {
		rows = append(rows, plainDifferences...)
	}
	rows = slices.DeleteFunc(rows, func(d difference) bool {
		return d.oldDocker && newDocker || d.newDocker && !newDocker || d.noPause && testnode.UsesPause()
	})
	return &judge{rows: rows, used: map[excuse]bool{}}
}

func (j *judge) compare(t *testing.T, shape string, theirs, ours facts) {
	j.mu.Lock()
	defer j.mu.Unlock()
	names := namesOf(theirs, ours)
	if theirs[outcome] != ours[outcome] { // All else follows from that.
		names = []string{outcome, "NetworkReady"}
	}
	j.shapes++
	j.facts += len(names)
	for _, name := range names {
		if a, b := theirs.value(name), ours.value(name); a != b && !j.excuse(shape, name, a, b) {
			t.Errorf("%s differs: containerd %.300q, dockshim %.300q", name, a, b)
		}
	}
}

func (f facts) value(name string) string {
	if value, has := f[name]; has {
		return value
	}
	return "-"
}

func (j *judge) excuse(shape, fact, theirs, ours string) (found bool) {
	for _, row := range j.rows {
		for _, e := range row.excuses {
			if e.covers(shape, fact, theirs, ours) {
				j.used[e], found = true, true
			}
		}
	}
	return found
}

// wantEveryRowSeen keeps the table from outliving a difference.
func (j *judge) wantEveryRowSeen(t *testing.T) {
	for _, row := range j.rows {
		if !slices.ContainsFunc(row.excuses, func(e excuse) bool { return j.used[e] }) {
			t.Errorf("no shape shows the difference %q any more: remove its row", row.what)
		}
	}
}

func TestTheManualShowsTheDifferences(t *testing.T) {
	const page = "docs/features.md"
	for _, rows := range [][]difference{differences, pauseDifferences, plainDifferences} {
		var table strings.Builder
		table.WriteString("| Case | containerd | dockshim | Why |\n|---|---|---|---|\n")
		for _, d := range rows {
			fmt.Fprintf(&table, "| %s | %s | %s | %s |\n", d.what, d.containerd, d.dockshim, d.why)
		}
		if !strings.Contains(testnode.ReadFile(t, "../../"+page), "\n\n"+table.String()+"\n") {
			t.Errorf("%s must hold this table:\n%s", page, &table)
		}
	}
}
