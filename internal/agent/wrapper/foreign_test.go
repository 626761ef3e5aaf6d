//go:build linux

package wrapper

import (
	"os"
	"strings"
	"testing"
)

func foreignSpec(cgroup string) string {
	return `{"hostname": "web", "linux": {"cgroupsPath": "` + cgroup + `", "sysctl": {"net.ipv4.ip_forward": "1"}}}`
}

func newForeignRig(t *testing.T, spec string) *rig {
	r := newRig(t)
	must(t, os.RemoveAll(string(r.home.Containers())))
	r.write(r.spec(), spec)
	return r
}

func TestAForeignContainerRunsOnRuncAsDockerMadeIt(t *testing.T) {
	for cgroup, runc := range map[string]string{"/docker/id": "runc ", "a:b:c/id": "runc ", "system.slice:docker:id": "runc --systemd-cgroup "} {
		r := newForeignRig(t, foreignSpec(cgroup))
		for _, verb := range []string{"create", "start", "exec", "update", "kill", "delete"} {
			cmd := r.call(verb)
			cmd.Stdin = strings.NewReader("its own")
			r.wantCommand(cmd, runc+r.line(verb))
			r.equal("the standard input of "+verb, r.recorded("stdin"), "its own")
		}
		r.equal("the spec", r.read(r.spec()), foreignSpec(cgroup))
		r.equal("the shim that containerd will look for", r.read(r.bundle+"/shim-binary-path"), "/real/shim")
		if _, err := os.Stat(string(r.home.Containers())); err == nil {
			t.Error("it has left files in the store")
		}
	}
}

func TestAContainerThatMayNeedEditsIsNotForeign(t *testing.T) {
	for _, spec := range []string{guardedSpec, strings.Replace(guardedSpec, `": "1"`, `": ""`, 1), guardedSpec[:40], "null", "{}", `{"linux": {"sysctl": []}}`, ""} {
		r := newForeignRig(t, spec)
		if spec == "" {
			must(t, os.Remove(r.spec()))
		}
		r.wantShim("start")
		r.wantRefusal(r.call("create"), "no usable edits")
		r.write(r.spec(), foreignSpec(""))
		r.wantRefusal(r.call("exec"), "no usable edits")
	}

	r := newForeignRig(t, foreignSpec(""))
	r.write(r.folder.Path("edits.json"), "{")
	r.wantRefusal(r.call("create"), "no usable edits")
}

func TestAForeignContainerMayStartBeforeTheWrapperIsThere(t *testing.T) {
	r := newForeignRig(t, foreignSpec("/docker/id"))
	r.wantShim("start")
	r.wantCommand(r.call("exec"), "runc "+r.line("exec"))
}
