//go:build integration

package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/proto"
)

// scriptedRuntime is runc behind a script, which counts the trial's containers and runs a test's commands for each.
type scriptedRuntime struct{ dir string }

func newScriptedRuntime(t *testing.T) scriptedRuntime {
	r := scriptedRuntime{t.TempDir()}
	r.onTrial(t, "")
	testnode.WriteFile(t, r.dir+"/trials", "")
	testnode.Must(t, os.WriteFile(r.path(), []byte(`#!/bin/sh
for arg; do [ "$last" != --bundle ] || spec=$arg/config.json; last=$arg; done
if [ -n "$spec" ] && grep -q dockshim-trial "$spec"; then echo "$last" >>`+r.dir+`/trials; . `+r.dir+`/on-trial; fi
[ ! -e `+r.dir+`/"$last" ] || . `+r.dir+`/"$last"
exec runc "$@"
`), 0o755))
	return r
}

func (r scriptedRuntime) path() string { return r.dir + "/runtime" }

func (r scriptedRuntime) onTrial(t *testing.T, script string) {
	testnode.WriteFile(t, r.dir+"/next", script+"\n")
	testnode.Must(t, os.Rename(r.dir+"/next", r.dir+"/on-trial"))
}

// trials returns the ids of the trial's containers so far.
func (r scriptedRuntime) trials(t *testing.T) []string {
	return strings.Fields(testnode.ReadFile(t, r.dir+"/trials"))
}

func (r scriptedRuntime) awaitTrials(t *testing.T, count int) {
	t.Helper()
	testnode.Eventually(t, func() error { return testnode.Is("enough trials have begun", len(r.trials(t)) >= count, true) })
}

// runtimeStatus fails if Status waits for a trial. Every trial in these tests that it could wait for hangs.
func runtimeStatus(t *testing.T) (ready bool, handlers map[string]*runtimeapi.RuntimeHandlerFeatures) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 9*time.Second)
	defer cancel()
	reply, err := node.Runtime.Status(ctx, &runtimeapi.StatusRequest{})
	testnode.Must(t, err)
	handlers = map[string]*runtimeapi.RuntimeHandlerFeatures{}
	for _, handler := range reply.GetRuntimeHandlers() {
		handlers[handler.GetName()] = handler.GetFeatures()
	}
	return reply.GetStatus().GetConditions()[0].GetStatus(), handlers
}

func awaitUserNamespaces(t *testing.T, handler string) {
	t.Helper()
	testnode.Eventually(t, func() error {
		_, handlers := runtimeStatus(t)
		return testnode.Is("whether "+handler+" has user namespaces", handlers[handler].GetUserNamespaces(), true)
	})
}

func TestBadRequestsDoNotRepeatTheTrial(t *testing.T) {
	node.Shim.Use(t, "--pod-holder=process")
	r := newScriptedRuntime(t)
	reloadRuntimes(t, "scripted", runtimes{"scripted": {Path: r.path()}})
	pod := node.NewPod(t)
	before := r.trials(t)

	_, err := node.TryRunPod(t, testnode.PodConfig(t), "unknown")
	wantRefusal(t, err, "runtime_handler", "unknown")
	node.NewPod(t)
	testnode.Equal(t, "trials after an unknown RuntimeClass", len(r.trials(t)), len(before))

	config := testnode.ContainerConfig("app", "true")
	device := filepath.Join(t.TempDir(), "device")
	testnode.Must(t, os.Symlink("/dev/zero", device))
	config.Devices = []*runtimeapi.Device{{HostPath: device, ContainerPath: "/dev/gone", Permissions: "r"}}
	c := pod.Create(t, config)
	testnode.Must(t, os.Remove(device))
	before = r.trials(t)
	testnode.Contains(t, "the error of a start that Docker refuses", fmt.Sprint(c.TryStart(t)), device)
	node.NewPod(t)
	testnode.Equal(t, "trials after a refused start", len(r.trials(t)), len(before))
}

func TestAWrapperThatGoesMissingIsNoticed(t *testing.T) {
	node.Shim.Use(t, "--pod-holder=process")
	program := wrapperPath
	if node.Dockerd.HasAPI(t, "1.42") {
		program = testnode.ShimBinary
	}
	c := node.NewPod(t).Create(t, testnode.ContainerConfig("app", "true"))
	testnode.Must(t, os.Rename(program, program+".away"))
	putBack := func() { _ = os.Rename(program+".away", program) } // The second call finds nothing to do.
	t.Cleanup(putBack)

	testnode.Equal(t, "a start fails", c.TryStart(t) != nil, true)
	awaitHolder(t, "pause")
	testnode.Equal(t, "a new pod has a pause container", hasPause(t, node.NewPod(t)), true)
	if program == testnode.ShimBinary {
		testnode.Contains(t, "the doctor's report", testnode.Command(t, "dockshim", "doctor"), "restart containerd")
	}
	putBack()
	awaitHolder(t, "process")
}

func TestFailedTrialsAreRetried(t *testing.T) {
	node.Shim.Use(t, "--pod-holder=process")
	broken, noUsers := newScriptedRuntime(t), newScriptedRuntime(t)
	broken.onTrial(t, "exit 1")
	noUsers.onTrial(t, `! grep -q uidMappings "$spec" || exit 1`)
	reloadRuntimes(t, "runc", runtimes{"broken": {Path: broken.path()}, "no-users": {Path: noUsers.path()}})
	for handler, want := range map[string]bool{"broken": true, "no-users": false} {
		pod, err := node.TryRunPod(t, testnode.PodConfig(t), handler)
		testnode.Must(t, err)
		testnode.Equal(t, "a pod on "+handler+" has a pause container", hasPause(t, pod), want)
		_, handlers := runtimeStatus(t)
		testnode.Equal(t, handler+" has user namespaces", handlers[handler].GetUserNamespaces(), false)
	}
	broken.onTrial(t, "")
	noUsers.onTrial(t, "")
	awaitUserNamespaces(t, "broken")
	awaitUserNamespaces(t, "no-users")
}

// forgetProofs leaves dockshim stopped, and knowing as little as after a boot.
func forgetProofs(t *testing.T) {
	t.Cleanup(func() { node.Shim.Restart(t) })
	node.Shim.Stop(t)
	testnode.Must(t, os.RemoveAll("/run/dockshim/hook/proofs"))
}

func TestTheKubeletNeverMissesAFeatureThatIsOnTrial(t *testing.T) {
	r, next := newScriptedRuntime(t), newScriptedRuntime(t)
	hold := func(r scriptedRuntime) (release func()) {
		gate := filepath.Join(t.TempDir(), "open")
		r.onTrial(t, "until [ -e "+gate+" ]; do sleep 0.1; done")
		return func() { testnode.WriteFile(t, gate, "") }
	}
	wantFeatures := func(when string) {
		t.Helper()
		ready, handlers := runtimeStatus(t)
		testnode.Equal(t, when+", the runtime is ready", ready, true)
		testnode.Equal(t, when+", it has user namespaces", handlers[""].GetUserNamespaces(), true)
	}
	reloadRuntimes(t, "scripted", runtimes{"scripted": {Path: r.path()}})
	forgetProofs(t)
	release := hold(r)
	node.Shim.Launch(t, "--pod-holder=process")
	node.Shim.Await(t, func() error { return errorOf(node.Runtime.Version(t.Context(), &runtimeapi.VersionRequest{})) })
	ready, _ := runtimeStatus(t)
	testnode.Equal(t, "during the first trial, the runtime is ready", ready, false)
	testnode.Contains(t, "dockshim status", testnode.Command(t, "dockshim", "status"), "Pods:")
	wantDoctor(t, "dockshim", "", "pod holder", proto.Finding_OK, "trial")
	release()
	node.Shim.Await(t, node.Ready)
	wantFeatures("after the first trial")

	release = hold(r)
	node.Shim.Restart(t, "--pod-holder=process")
	wantFeatures("during a restart's trial")
	release()

	release = hold(next)
	reloadRuntimes(t, "next", runtimes{"next": {Path: next.path()}})
	next.awaitTrials(t, 1)
	wantFeatures("during a new default runtime's trial")
	release()
}

func TestARuntimeThatHangsLeavesNothing(t *testing.T) {
	// Each later call about the container hangs too, and leaves an orphan.
	const marker, hang = "sleep 98765", "(sleep 98765 &); sleep 98765"
	r := newScriptedRuntime(t)
	wantNothingLeft := func(t *testing.T, ids []string) {
		t.Helper()
		testnode.Eventually(t, func() error {
			found, err := testnode.Output(exec.Command("sh", "-c", "docker ps -aq --no-trunc; ps -eww -o args; ls "+editsDir+
				"; find /sys/fs/cgroup -type d 2>/dev/null; cat /proc/mounts"))
			for _, trace := range append(ids, marker) {
				err = errors.Join(err, testnode.Is("what is left", strings.Join(regexp.MustCompile(".*"+trace+".*").FindAllString(found, -1), "\n"), ""))
			}
			return errors.Join(err, testnode.Is("holders", len(testnode.Holders()), 0))
		})
	}
	// begin returns once a trial hangs, with the number of those before it.
	begin := func(t *testing.T, flags ...string) int {
		node.Shim.Stop(t)
		earlier := len(r.trials(t))
		r.onTrial(t, "echo '"+hang+"' >"+r.dir+"/$last")
		node.Shim.Start(t, append(flags, "--pod-holder=process")...)
		r.awaitTrials(t, earlier+1)
		testnode.Eventually(t, func() error { return errorOf(testnode.Output(exec.Command("pgrep", "-fx", marker))) })
		return earlier
	}
	reloadRuntimes(t, "runc", runtimes{"hanging": {Path: r.path()}})
	forgetProofs(t)

	t.Run("at its time limit", func(t *testing.T) {
		earlier := begin(t, "--runtime-request-timeout=12s")
		ready, handlers := runtimeStatus(t)
		testnode.Equal(t, "the runtime is ready", ready, true)
		testnode.Equal(t, "the hanging runtime has user namespaces", handlers["hanging"].GetUserNamespaces(), false)
		r.onTrial(t, "")
		awaitUserNamespaces(t, "hanging")
		wantNothingLeft(t, r.trials(t)[earlier:])
	})
	t.Run("when dockshim stops", func(t *testing.T) {
		earlier := begin(t)
		t.Run("a pod starts meanwhile", func(t *testing.T) { node.NewPod(t) })
		node.Shim.Stop(t)
		wantNothingLeft(t, r.trials(t)[earlier:])
	})
	t.Run("when dockshim is killed", func(t *testing.T) {
		earlier := begin(t)
		node.Shim.Kill(t)
		r.onTrial(t, "")
		node.Shim.Start(t, "--pod-holder=process")
		wantNothingLeft(t, r.trials(t)[earlier:])
	})

	// Docker abandons a containerd shim if it can't delete the task at its first try, after a failed start or an exit.
	busy := r.dir + "/busy"
	// beginAt returns once the runtime has a command for a trial's container. It hangs until busy goes, and then fails.
	beginAt := func(t *testing.T, command string) int {
		node.Shim.Stop(t)
		earlier := len(r.trials(t))
		testnode.Must(t, os.RemoveAll(busy))
		script := `case "$*" in *" ` + command + ` "*) touch ` + busy + `; while [ -e ` + busy + ` ]; do sleep 0.01; done; exit 1; esac`
		r.onTrial(t, "echo '"+script+"' >"+r.dir+"/$last")
		node.Shim.Start(t, "--pod-holder=process")
		testnode.Eventually(t, func() error { return errorOf(os.Stat(busy)) })
		r.onTrial(t, "")
		return earlier
	}
	for _, command := range []string{"start", "delete"} {
		t.Run("when dockshim stops amid the "+command, func(t *testing.T) {
			earlier := beginAt(t, command)
			node.Shim.Stop(t)
			wantNothingLeft(t, r.trials(t)[earlier:])
		})
		t.Run("when dockshim is killed amid the "+command, func(t *testing.T) {
			earlier := beginAt(t, command)
			node.Shim.Kill(t)
			if command == "start" { // It fails too when the next dockshim kills the holder.
				testnode.Must(t, os.Remove(busy))
			}
			node.Shim.Start(t, "--pod-holder=process")
			wantNothingLeft(t, r.trials(t)[earlier:])
		})
	}
	// This comes last, since a new dockerd lacks the runtime.
	t.Run("when dockerd is killed amid the create", func(t *testing.T) {
		earlier := beginAt(t, "create")
		node.Dockerd.Kill(t)
		node.Dockerd.Start(t)
		testnode.Must(t, os.Remove(busy))
		// Only processes count, since a Docker 29 that is killed forgets its own mount of the container's root.
		testnode.Eventually(t, func() error {
			return testnode.Is("a process is left", strings.Contains(testnode.Command(t, "ps", "-eww", "-o", "args"), r.trials(t)[earlier]), false)
		})
	})
}
