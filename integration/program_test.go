//go:build integration

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestTheShimBinaryIsFoundOnPATH(t *testing.T) {
	dir, name := t.TempDir(), filepath.Base(testnode.SmallProgram)
	testnode.Command(t, "cp", testnode.Binary, dir)
	// Each of these folders comes first, and has a program that root must not run.
	var path []string
	for folder, spoil := range map[string]string{
		"relative":                "true",
		dir + "/open-folder":      "chmod 777 .",
		dir + "/open-file":        "chmod 777 " + name,
		dir + "/a-users-folder":   "chown 1000 .",
		dir + "/a-users-file":     "chown 1000 " + name,
		dir + "/not-even-program": "chmod 644 " + name,
	} {
		testnode.Shell(t, "cd "+dir+"; install -D /bin/false "+folder+"/"+name+"; cd "+folder+"; "+spoil)
		path = append(path, folder)
	}
	daemon := exec.Command(dir + "/dockshim")
	daemon.Dir, daemon.Env = dir, append(os.Environ(), "PATH="+strings.Join(append(path, os.Getenv("PATH")), ":"))
	_, cri := insteadOfShim(t, daemon, testnode.Socket)

	pod := cri.NewPod(t)
	testnode.Equal(t, "the pod has a pause container", hasPause(t, pod), false)
	testnode.Equal(t, "its output", outputOf(t, pod, "app", "echo hello", nil), "hello")
	testnode.Equal(t, "the program in use", testnode.Command(t, "readlink", testnode.TaskStub), testnode.SmallProgram)
}
