//go:build linux

package main

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

const (
	repository = "../.."
	module     = "github.com/dockshim/dockshim/"
)

// tableRows returns a page's table rows that start with code, by that code.
func tableRows(t *testing.T, page string) map[string][]string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(repository, "docs", page))
	if err != nil {
		t.Fatal(err)
	}
	rows := map[string][]string{}
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "| `") {
			cells := strings.Split(strings.ReplaceAll(line, "`", ""), "|")
			for i := range cells {
				cells[i] = strings.TrimSpace(cells[i])
			}
			rows[cells[1]] = cells[2:]
		}
	}
	return rows
}

func TestTheManualListsEveryFlagWithItsDefault(t *testing.T) {
	rows, command := tableRows(t, "flags.md"), newCommand("dockshim")
	command.InitDefaultHelpFlag()
	command.InitDefaultVersionFlag()
	command.InitDefaultCompletionCmd()
	command.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if row, want := rows["--"+f.Name], strings.Trim(f.DefValue, "[]"); row == nil || row[0] != want {
			t.Errorf("--%s, with the default %q, is documented as %q", f.Name, want, row)
		}
		delete(rows, "--"+f.Name)
	})
	for _, sub := range command.Commands() {
		if rows["dockshim "+sub.Name()] == nil {
			t.Errorf("dockshim %s is not documented", sub.Name())
		}
		delete(rows, "dockshim "+sub.Name())
	}
	if len(rows) > 0 {
		t.Errorf("documented, but not in the binary: %v", slices.Sorted(maps.Keys(rows)))
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob(filepath.Join(repository, "docs", "*.md"))
	if err != nil || len(pages) == 0 {
		t.Fatalf("no pages: %v", err)
	}
	for _, page := range append(pages, filepath.Join(repository, "README.md"), filepath.Join(repository, "CHANGELOG.md")) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, link := range regexp.MustCompile(`\]\(([^)#:]+)[#)]`).FindAllSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), string(link[1]))); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
