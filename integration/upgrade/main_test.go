//go:build integration

package upgrade

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	stateDir = "/var/lib/dockshim"
	// today is the folder that keeps the programs under test while a release's are installed.
	today = "/var/lib/today"
)

var (
	installDir = filepath.Dir(testnode.Binary)
	node       = testnode.New(testnode.Config{
		Tools: releaseTools(), NoShim: true,
		Ready: func(t testnode.T) {
			testnode.Command(t, "install", "-D", "--target-directory="+today, testnode.Binary, testnode.Built(filepath.Base(testnode.ShimBinary)))
		},
	})
)

func TestMain(m *testing.M) { node.Main(m) }

func releaseTools() (tools []string) {
	for _, release := range Releases {
		tools = append(tools, release.Tool())
	}
	return tools
}

// programs is the folder of the release's programs.
func (r Release) programs() string { return testnode.Tool(r.Tool(), "bin") }

func forEachRelease(t *testing.T, test func(*testing.T, Release)) {
	for _, release := range Releases {
		t.Run(release.Commit, func(t *testing.T) { test(t, release) })
	}
}

// install replaces the node's programs while dockshim may be running, as a package manager does.
func install(t *testing.T, programs string) {
	t.Helper()
	testnode.Command(t, "cp", "-rT", "--remove-destination", programs, installDir)
}

// startAfresh starts a dockshim that finds no earlier one's state, and stops it when the test ends.
func startAfresh(t *testing.T, programs string, flags ...string) {
	t.Helper()
	t.Cleanup(func() { node.Shim.Stop(t) })
	testnode.Must(t, os.RemoveAll(stateDir))
	if os.Remove(testnode.ShimBinary) == nil { // containerd remembers it, and no release had it.
		node.Dockerd.Restart(t)
	}
	install(t, programs)
	node.Shim.Start(t, flags...)
}
