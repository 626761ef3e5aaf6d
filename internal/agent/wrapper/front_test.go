//go:build linux

package wrapper

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func shimLine(verb string) string { return "-namespace moby -id " + containerID + " " + verb }

func (r *rig) front(verb string) *exec.Cmd { return r.role("front", strings.Fields(shimLine(verb))...) }

func (r *rig) wantShim(verb string) {
	r.t.Helper()
	r.wantCommand(r.front(verb), realShim+" "+shimLine(verb))
}

func TestTheFrontBecomesTheShimWithTheWrapperOnItsPath(t *testing.T) {
	r := newRig(t)
	r.wantShim("start")
	r.equal("the shim's PATH", r.recorded("path"), strings.TrimSuffix(Path, "/runc")+":"+r.path)
	r.equal("the shim's own path", r.recorded("shim"), r.dir+"/bin/"+realShim)
	r.equal("the spec", r.read(r.spec()), guardedSpec)
}

func TestTheFrontLooksForTheShimBesideContainerd(t *testing.T) {
	r := newRig(t)
	front := r.front("start")
	front.Env = append(front.Env, "PATH=/nowhere")
	r.wantRefusal(front, realShim)

	shell, err := os.ReadFile("/bin/sh")
	must(t, errors.Join(err, os.WriteFile(r.dir+"/bin/containerd", shell, 0o700)))
	front = r.front("start")
	front.Env = append(front.Env, "PATH=/nowhere")
	front.Path, front.Args = r.dir+"/bin/containerd", append([]string{"sh", "-c", `"$@"; exit`, "sh"}, front.Args...)
	r.wantCommand(front, realShim+" "+shimLine("start"))
	r.equal("the shim's own path", r.recorded("shim"), r.dir+"/bin/"+realShim)
}
