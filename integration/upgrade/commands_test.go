//go:build integration

package upgrade

import (
	"cmp"
	"context"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

var (
	helpSubcommands = regexp.MustCompile(`(?s)Available Commands:\n(.*?)\n\n`)
	// helpFlag matches a flag's letter, name, type and default. A switch has no type.
	helpFlag = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)(?: (\w+))?  .*?(?:\(default ["\[]?(.*?)["\]]?\))?$`)
	// manualFlag matches a flag's name and default in docs/flags.md.
	manualFlag = regexp.MustCompile("(?m)^\\| `(--[\\w-]+)` *\\| *`?([^|`]*?)`? *\\|")
)

func TestFlagsAndSubcommandsRemain(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release Release) {
		// The release's manual has the flags that --help hides. Its own tests saw to it that none is missing.
		manual := map[string]string{}
		for _, row := range manualFlag.FindAllStringSubmatch(testnode.ReadFile(t, testnode.Tool(release.Tool(), "src", "docs", "flags.md")), -1) {
			manual[row[1]] = row[2]
		}
		if len(manual) == 0 {
			t.Fatal("found no flags in the release's manual")
		}
		delete(manual, "--help") // Every probe has it, and --help=false would start the daemon.
		for _, name := range slices.Sorted(maps.Keys(manual)) {
			wantAccepted(t, release, nil, name+"="+manual[name])
			if manual[name] == "false" {
				wantAccepted(t, release, nil, name)
			}
		}
		if subcommands := wantCommand(t, release, nil, manual); subcommands == 0 {
			t.Error("found no subcommands in the release's help")
		}
	})
}

// wantCommand checks a command of the release and all below it, and returns how many subcommands it has.
func wantCommand(t *testing.T, release Release, command []string, manual map[string]string) (subcommands int) {
	released, err := help(release.programs(), command)
	testnode.Must(t, err)
	// For a subcommand that it doesn't know, dockshim prints the help of the command above.
	usage := "\n  " + strings.Join(append([]string{"dockshim"}, command...), " ")
	if current, err := help(today, command); err != nil || !strings.Contains(current, usage) {
		t.Errorf("%s is gone (error: %v)", strings.TrimSpace(usage), err)
		return 0
	}

	flags := helpFlag.FindAllStringSubmatch(released, -1)
	if len(flags) == 0 {
		t.Errorf("found no flags in:\n%s", released)
	}
	for _, flag := range flags {
		letter, name, value := flag[1], flag[2], ""
		if flag[3] != "" {
			value = "=" + cmp.Or(flag[4], manual[name])
		}
		wantAccepted(t, release, command, name+value)
		if letter != "" {
			wantAccepted(t, release, command, letter+value)
		}
	}

	if list := helpSubcommands.FindStringSubmatch(released); list != nil {
		for line := range strings.Lines(list[1]) {
			wantCommand(t, release, append(slices.Clone(command), strings.Fields(line)[0]), manual)
			subcommands++
		}
	}
	return subcommands
}

func wantAccepted(t *testing.T, release Release, command []string, flag string) {
	t.Helper()
	if _, err := help(release.programs(), command, flag); err != nil {
		t.Errorf("the release refuses its own flag, so this test has misread it: %v", err)
	} else if _, err := help(today, command, flag); err != nil {
		t.Errorf("the release accepted this: %v", err)
	}
}

// help has dockshim parse a command line, and then print its help rather than act.
func help(programs string, command []string, flags ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), testnode.Timeout)
	defer cancel()
	return testnode.Output(exec.CommandContext(ctx, programs+"/dockshim", slices.Concat(command, []string{"--help"}, flags)...))
}
