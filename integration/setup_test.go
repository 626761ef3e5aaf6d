//go:build integration

package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// This node has no systemd. The tests in ./install cover the units, and the swap.

const daemonJSON, kubeadmFlags = "/etc/docker/daemon.json", "/var/lib/kubelet/kubeadm-flags.env"

// beforeSetup leaves the node with a Docker that has never heard of dockshim, until the test ends.
func beforeSetup(t *testing.T) {
	t.Helper()
	useNoShim(t)
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{NoHook: true})
	t.Cleanup(func() {
		node.Shim.Stop(t)
		testnode.Must(t, errorOf(tryReset("--force")))
		testnode.Shell(t, "rm -f /etc/{docker/daemon.json,crictl.yaml}.before-dockshim")
		testnode.UseCrictlOn(t, testnode.Socket)
	})
	testnode.WriteFile(t, "/etc/crictl.yaml", "# Ours.\nruntime-endpoint: unix:///run/other.sock\ndebug: false\n")
}

func setupCommand(flags ...string) *exec.Cmd {
	cmd := exec.Command(testnode.Binary, append([]string{"setup"}, flags...)...)
	cmd.Env = append(os.Environ(), "PATH="+os.Getenv("PATH")+":"+filepath.Dir(ctr))
	return cmd
}

func runSetup(t *testing.T, flags ...string) string {
	t.Helper()
	out, err := testnode.Output(setupCommand(flags...))
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return out
}

// setupsFiles describes each file that setup may touch.
func setupsFiles(t *testing.T) string {
	return testnode.Shell(t, `{ find /etc/docker /etc/dockshim /etc/crictl* /etc/.crictl* /usr/local/bin /var/lib/dockshim/* -printf '%p %m %u ' \( -type f -exec cksum {} \; -o -print \) || true; } 2>&-`)
}

func TestSetupAsksAndIsUndone(t *testing.T) {
	beforeSetup(t)
	testnode.Shell(t, "chown 7 "+daemonJSON+"; chmod 640 "+daemonJSON)
	bystander := testnode.Docker(t, "run", "--detach", "--network=none", "--stop-timeout=0", testnode.Busybox, "sleep", "86400")
	t.Cleanup(func() { testnode.Docker(t, "rm", "--force", bystander) })
	before, running := setupsFiles(t), testnode.Docker(t, "inspect", "--format", "{{.State.Pid}}", bystander)

	testnode.Contains(t, "the plan", runSetup(t, "--dry-run", "--yes"), "/usr/local/bin/dockshim", daemonJSON, "live-restore: true", `in place of "unix:///run/other.sock"`)
	for _, answer := range []string{"", "n\n", "\n", "yellow\n"} {
		setup := setupCommand()
		setup.Stdin = strings.NewReader(answer)
		testnode.Contains(t, fmt.Sprintf("the reply to %q", answer), fmt.Sprint(errorOf(testnode.Output(setup))), "nothing was changed")
	}
	testnode.Contains(t, "the reply to a bad flag", fmt.Sprint(errorOf(testnode.Output(setupCommand("--yes", "--pod-cidr=x")))), "--pod-cidr")
	testnode.Equal(t, "the files, before a yes,", setupsFiles(t), before)

	out := runSetup(t, "--yes", "--state-dir=/var/lib/elsewhere", "--v=2")
	testnode.Contains(t, "the output", out, "OK    live-restore", "/usr/local/bin/dockshim --container-runtime-endpoint=unix://"+testnode.Socket)
	testnode.Equal(t, "crictl's config", testnode.ReadFile(t, "/etc/crictl.yaml"), "# Ours.\nruntime-endpoint: unix://"+testnode.Socket+"\ndebug: false\ntimeout: 120\n")
	testnode.Equal(t, "the settings", testnode.ReadFile(t, "/etc/dockshim/config.yaml"), "state-dir: /var/lib/elsewhere\nv: 2\n")
	testnode.Equal(t, "daemon.json's owner and mode", testnode.Command(t, "stat", "-c", "%u %a", daemonJSON), "7 640")
	installed := setupsFiles(t)
	testnode.Contains(t, "another run", runSetup(t), "Nothing to change.")
	testnode.Equal(t, "the files, after another run,", setupsFiles(t), installed)

	t.Run("a pod runs", func(t *testing.T) {
		node.Shim.Process = testnode.StartProcess(t, "dockshim", exec.Command("/usr/local/bin/dockshim"))
		node.Shim.Await(t, node.Ready)
		pod := node.NewPod(t)
		testnode.Equal(t, "it has a pause container", hasPause(t, pod), false)
		testnode.Equal(t, "the reply, through crictl,", testnode.Crictl(t, "exec", pod.Run(t, "app", testnode.Idle).ID, "echo", "hello"), "hello")
		testnode.ReadFile(t, "/var/lib/elsewhere/sandboxes/"+pod.ID)
	})
	node.Shim.Stop(t)
	testnode.Must(t, errorOf(tryReset()))
	testnode.Equal(t, "the files, after a reset,", setupsFiles(t), before)
	testnode.Equal(t, "what else is left", testnode.Shell(t, "find /opt /var/lib -maxdepth 3 -name elsewhere -o -path "+testnode.ShimBinary), "")
	testnode.Equal(t, "the bystander's process", testnode.Docker(t, "inspect", "--format", "{{.State.Pid}}", bystander), running)
}

func TestSetupRefusesADaemonJSONThatItCannotParse(t *testing.T) {
	beforeSetup(t)
	testnode.WriteFile(t, daemonJSON, "{\n\"debug\": true,\n}\n")
	before := setupsFiles(t)
	testnode.Contains(t, "the refusal", fmt.Sprint(errorOf(testnode.Output(setupCommand("--yes")))), daemonJSON, "line 3")
	testnode.Equal(t, "the files", setupsFiles(t), before)
}

// dockerd refuses to start if its file repeats one of its flags.
func TestSetupLeavesWhatDockerdHasAsFlags(t *testing.T) {
	beforeSetup(t)
	node.Dockerd.Stop(t)
	node.Dockerd.Process = testnode.StartProcess(t, "dockerd", node.Setup.Command("dockerd", "--live-restore=false", "--add-runtime=mine=runc"))
	node.Dockerd.Await(t, func() error { return errorOf(testnode.Output(exec.Command("docker", "version"))) })
	before := testnode.ReadFile(t, daemonJSON)
	out := runSetup(t, "--yes")
	testnode.Contains(t, "the output", out, "live-restore stays off")
	testnode.Equal(t, "it names the flag for the wrapper", strings.Contains(out, "--add-runtime=dockshim="), !node.Dockerd.NamesShims)
	testnode.Equal(t, "daemon.json", testnode.ReadFile(t, daemonJSON), before)
}

func TestSetupCanBeKilledAtAnyMoment(t *testing.T) {
	beforeSetup(t)
	before, began := setupsFiles(t), time.Now()
	runSetup(t, "--yes", "--v=1")
	took, random := time.Since(began), rand.New(rand.NewPCG(1, 2))
	withoutRecord := func(files string) string { // It lists its keys in any order.
		return strings.Join(slices.DeleteFunc(strings.Split(files, "\n"), func(line string) bool { return strings.Contains(line, "/var/lib/dockshim") }), "\n")
	}
	installed := withoutRecord(setupsFiles(t))
	for round := range 12 {
		testnode.Must(t, errorOf(tryReset()))
		testnode.Equal(t, "the files, after a reset,", setupsFiles(t), before)

		setup := setupCommand("--yes", "--v=1")
		testnode.Must(t, setup.Start())
		time.Sleep(time.Duration(random.Int64N(int64(took / 2))))
		_, _ = setup.Process.Kill(), setup.Wait() // It may have finished.
		if round%2 == 0 {
			runSetup(t, "--yes", "--v=1")
			testnode.Equal(t, "the files, after another run,", withoutRecord(setupsFiles(t)), installed)
		}
	}
}

func TestSetupWhereSystemdDoesNotRunCRIDockerd(t *testing.T) {
	beforeSetup(t)
	testnode.WriteFile(t, kubeadmFlags, `KUBELET_KUBEADM_ARGS="--container-runtime-endpoint=unix:///run/cri-dockerd.sock"`)
	t.Cleanup(func() { testnode.Must(t, os.Remove(kubeadmFlags)) })
	old, before := startStandIn(t, `exec "$@"`), setupsFiles(t)
	testnode.Contains(t, "the refusal", fmt.Sprint(errorOf(testnode.Output(setupCommand("--yes")))), fmt.Sprint("process ", old.PID()), "stop it")
	testnode.Equal(t, "the files", setupsFiles(t), before)
	old.Kill(t)
	testnode.Contains(t, "the output", runSetup(t, "--yes"), "dockshim --container-runtime-endpoint=unix:///var/run/cri-dockerd.sock", "The kubelet needs no change")
}
