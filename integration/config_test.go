//go:build integration

package integration

import (
	"os"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/proto"
)

func TestConfigFiles(t *testing.T) {
	const config, environment = "/etc/dockshim/config.yaml", "/etc/default/dockshim"
	// It comes before the pods' clean-ups, which need a daemon.
	defer func() {
		_, _ = os.RemoveAll("/etc/dockshim"), os.Remove(environment)
		node.Shim.Restart(t)
	}()
	holderWith := func(flags ...string) string {
		node.Shim.Stop(t)
		node.Shim.StartWithOnly(t, flags...)
		node.NewPod(t) // It waits for the trial.
		return adminStatus(t).GetHolder().GetKind()
	}
	testnode.WriteFile(t, config, "pod-holder: pause\n")
	testnode.Equal(t, "the holder, by the file,", holderWith(), "pause")
	testnode.Equal(t, "the holder, by a flag,", holderWith("--pod-holder=process"), "process")
	testnode.Contains(t, "the log", node.Shim.Log(), "A flag wins", config+": line 1")
	testnode.WriteFile(t, environment, "export DOCKSHIM_FLAGS='--pod-holder process'\n")
	testnode.Equal(t, "the holder, by an exported variable,", holderWith(), "process")

	for _, bad := range []struct{ file, text, complaint string }{
		{config, "v: 2\npod-holdr: pause\n", config + `: line 2: unknown key "pod-holdr"`},
		{environment, "\nexport DOCKSHIM_FLAGS=--pod-cidr=x\n", environment + ": line 2: pod-cidr"},
	} {
		node.Shim.Stop(t)
		testnode.WriteFile(t, bad.file, bad.text)
		node.Shim.Launch(t)
		testnode.Equal(t, "the exit code", node.Shim.Wait(t), 1)
		testnode.Contains(t, "the complaint", node.Shim.Log(), bad.complaint)
		wantDoctor(t, "dockshim", "", "settings", proto.Finding_FAIL, bad.complaint)
	}
}
