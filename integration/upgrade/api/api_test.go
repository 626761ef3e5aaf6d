//go:build integration

// Package api compares the exported Go API with each release's. It needs Go, so it runs outside a test node.
package api

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/integration/upgrade"
)

func TestExportedAPIStaysCompatible(t *testing.T) {
	checkout := filepath.Dir(testnode.Command(t, "go", "env", "GOMOD"))
	tools := filepath.Join(checkout, "bin", "tools")
	apidiff := filepath.Join(tools, "apidiff", "bin", "apidiff")
	for _, release := range upgrade.Releases {
		t.Run(release.Commit, func(t *testing.T) {
			testnode.Command(t, filepath.Join(checkout, "integration", "tools", "install"), "apidiff", release.Tool())
			source := filepath.Join(tools, release.Tool(), "src")
			for _, path := range importablePackages(t, source) {
				released := filepath.Join(t.TempDir(), "api")
				runIn(t, source, apidiff, "-w", released, path)
				if changes := runIn(t, checkout, apidiff, "-incompatible", released, path); changes != "" {
					t.Errorf("%s would break programs written against this release:\n%s", path, changes)
				}
			}
		})
	}
}

// importablePackages lists the packages that another module can use, leaving out the tests' own.
func importablePackages(t *testing.T, source string) (paths []string) {
	const libraries = `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`
	for path := range strings.FieldsSeq(runIn(t, source, "go", "list", "-f", libraries, "./...")) {
		if !strings.Contains(path+"/", "/internal/") && !strings.Contains(path+"/", "/integration/") {
			paths = append(paths, path)
		}
	}
	if len(paths) == 0 {
		t.Fatalf("%s has no packages to compare", source)
	}
	return paths
}

func runIn(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(dir)
	testnode.Must(t, err)
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	out, err := testnode.Output(cmd)
	testnode.Must(t, err)
	return out
}
