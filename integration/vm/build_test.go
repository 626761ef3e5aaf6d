//go:build integration

package vm

import (
	"os/exec"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// The step succeeds once its score is 0.
func testBuildSteps(t *testing.T) {
	cri.Pull(t, testnode.Busybox)
	want(t, "dockerd's OOM score", read(t, "/proc", mainPID(t, "docker"), "oom_score_adj"), "-999")
	dir := t.TempDir()
	testnode.WriteFile(t, dir+"/Dockerfile", "FROM "+testnode.Busybox+"\n"+
		`RUN for i in $(seq 60); do [ $(cat /proc/$$/oom_score_adj) = 0 ] && exit; sleep 1; done; false`+"\n")
	// The guest's docker command has no buildx, so BuildKit is asked directly.
	out, err := testnode.Output(exec.Command("bash", "-eo", "pipefail", "-c", "tar -C "+dir+" -c Dockerfile | curl -sS --unix-socket "+testnode.DockerSocket+
		" -H 'Content-Type: application/x-tar' --data-binary @- 'http://docker/build?version=2&networkmode=host&t=exposed' | grep -v moby.buildkit.trace"))
	testnode.Must(t, err)
	testnode.Contains(t, "the build's result", out, "moby.image.id")
}
