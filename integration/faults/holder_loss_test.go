//go:build integration

package faults

import (
	"errors"
	"os"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// podUnderKubelet has a cgroup parent, so its holder is not where one would look by default.
func podUnderKubelet(t *testing.T) *pod {
	p := newPod(t, testnode.Idle)
	p.sandbox.Linux.CgroupParent = testnode.CgroupParent(p.sandbox.GetMetadata().GetUid())
	return p
}

// wantEnded finds a sandbox not ready, and has a stop free all that it holds. Then the pod runs again.
func wantEnded(t *testing.T, p *pod, in instance) {
	t.Helper()
	within(t, time.Second, "not ready", sandboxIs(in.sandboxID, unready))
	testnode.Must(t, stopSandbox(t.Context(), in.sandboxID))
	testnode.Must(t, errors.Join(containerIs(in.containerID, exited)(), isFree(in.ip), testnode.Is("the holder", holderAmong(processes(), in.sandboxID), 0)))
	testnode.Must(t, removeSandbox(t.Context(), in.sandboxID))
	p.run(t)
	testnode.Must(t, p.remove(t.Context()))
}

func TestKilledHolder(t *testing.T) {
	r, _, step := holderRig(t)
	kill := func(t *testing.T, in instance) { killHolder(t, holderAmong(processes(), in.sandboxID)) }
	step("as dockshim's child", func(t *testing.T) {
		p := podUnderKubelet(t).withOwnUsers()
		in := p.run(t)
		kill(t, in)
		wantEnded(t, p, in)
	})
	step("with a shared PID namespace, after a restart", func(t *testing.T) {
		p := podUnderKubelet(t)
		p.sandbox.Linux.SecurityContext.NamespaceOptions.Pid = runtimeapi.NamespaceMode_POD
		p.container.Linux.SecurityContext.NamespaceOptions.Pid = runtimeapi.NamespaceMode_POD
		in := p.run(t)
		r.crash()
		p.stillIs(t, in)
		kill(t, in)
		wantEnded(t, p, in)
	})
	step("while dockshim is down", func(t *testing.T) {
		p := podUnderKubelet(t)
		in := p.run(t)
		node.Shim.Kill(t)
		kill(t, in)
		r.start()
		testnode.Must(t, sandboxIs(in.sandboxID, unready)())
		wantEnded(t, p, in)
	})
}

func TestDamagedRecordsOfAHolderProcess(t *testing.T) {
	needProcess(t)
	r := newRig(t, direct)
	type harm func(path string) error
	spare := func(string) error { return nil }
	tear := func(path string) error { return os.Truncate(path, 40) }
	loseFolder := func(string) error { return os.RemoveAll(r.stateDir) }
	type damage struct{ sandbox, holder harm }
	// Each round is one restart of dockshim, with a pod for each kind of damage.
	for _, round := range []map[string]damage{
		{
			"the sandbox's torn": {tear, spare}, "the holder's torn": {spare, tear}, "the holder's lost": {spare, os.Remove},
			"both torn": {tear, tear}, "the sandbox's torn and the holder's lost": {tear, os.Remove},
		},
		{"the state folder lost": {loseFolder, spare}, "the state folder lost and the holder's torn": {loseFolder, tear}},
	} {
		pods, runs := map[string]*pod{}, map[string]instance{}
		for name := range round {
			pods[name] = podUnderKubelet(t)
			runs[name] = pods[name].run(t)
		}
		node.Shim.Kill(t)
		for name, d := range round {
			id := runs[name].sandboxID
			testnode.Must(t, errors.Join(d.sandbox(r.stateDir+"/sandboxes/"+id), d.holder(testnode.HoldersDir+"/"+id)))
		}
		r.start()
		for name := range round {
			t.Run(name, func(t *testing.T) {
				// The kubelet gives a container its grace period, so dockshim must not end it unasked.
				testnode.Must(t, errors.Join(sandboxIs(runs[name].sandboxID, unready)(), containerIs(runs[name].containerID, running)()))
				wantEnded(t, pods[name], runs[name])
			})
		}
		r.clear(t)
	}
}
