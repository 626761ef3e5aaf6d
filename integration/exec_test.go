//go:build integration

package integration

import (
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestExecThatCannotStartPrintsNothingOnStdout(t *testing.T) {
	overEachTransport(t, func(t *testing.T, tr transport) {
		pod := node.NewPod(t)
		c := pod.Run(t, "app", testnode.Idle)
		c.Exec(t, `echo text >/plain; printf '\1\2\3' >/garbage; echo '#!/absent' >/orphan; chmod +x /garbage /orphan`)
		config := testnode.ContainerConfig("homeless", "rmdir /work; echo gone; "+testnode.Idle)
		config.WorkingDir = "/work"
		homeless := pod.Start(t, config)
		awaitLogged(t, homeless, "gone")

		for _, test := range []struct{ id, command, cause string }{
			{c.ID, "missing", "not found"},
			{c.ID, "/missing", "no such file"},
			{c.ID, strings.Repeat("m", 40_000), "not found"},
			{c.ID, "/plain", "permission denied"},
			{c.ID, "/etc", "/etc"},
			{c.ID, "/garbage", "exec format error"},
			{c.ID, "/orphan", "no such file"},
			{homeless.ID, "true", "/work"},
		} {
			cmd := tr.crictl(t, "exec", "-i", test.id, test.command)
			cmd.Stdin = strings.NewReader("unread")
			if stdout, err := testnode.Output(cmd); stdout != "" || err == nil || !strings.Contains(strings.TrimPrefix(err.Error(), strings.Join(cmd.Args, " ")), test.cause) {
				t.Errorf("%.20s: stdout %.200q and error %.300v; want only an error that says %q", test.command, stdout, err, test.cause)
			}
			// The kubelet counts an exit code against a probe, and ignores an error.
			reply, err := node.Runtime.ExecSync(t.Context(), &runtimeapi.ExecSyncRequest{ContainerId: test.id, Cmd: []string{test.command}, Timeout: 60})
			if err != nil || reply.GetExitCode() == 0 || len(reply.GetStdout()) > 0 || !strings.Contains(string(reply.GetStderr()), test.cause) {
				t.Errorf("ExecSync of %.20s: %.300v, %v", test.command, reply, err)
			}
		}

		cmd := tr.crictl(t, "exec", "-it", c.ID, "missing")
		term := testnode.StartInTerminal(t, cmd)
		screen, _ := io.ReadAll(term) // ends with an error when crictl has closed the terminal
		if first, _, _ := strings.Cut(string(screen), "\n"); cmd.Wait() == nil || !strings.Contains(first, "cannot start the command") {
			t.Errorf("with a terminal, the screen should hold only crictl's error: %q", screen)
		}

		const lookalike = "OCI runtime exec failed: not really\r\n"
		cmd = tr.crictl(t, "exec", c.ID, "sh", "-c", `printf %s "$0"; exit 127`, lookalike)
		if stdout, err := cmd.Output(); string(stdout) != lookalike || err == nil {
			t.Errorf("a command that prints what Docker would: %q, %v", stdout, err)
		}
		stdout, _ := startReading(t, tr.crictl(t, "exec", c.ID, "sh", "-c", `printf %s "$0"; sleep 1000`, lookalike))
		_, err := io.ReadFull(stdout, make([]byte, len(lookalike)))
		testnode.Must(t, err)
	})
}

func TestExecHasTheVariablesOfCDIDevices(t *testing.T) {
	// The first process drops its environment, so that cannot be where the variables come from.
	config := testnode.ContainerConfig("app", "exec env -i sleep 86400")
	config.CDIDevices = []*runtimeapi.CDIDevice{{Name: cdiDevice}}
	config.Envs = []*runtimeapi.KeyValue{{Key: "GADGET", Value: []byte("overridden")}, {Key: "OWN", Value: []byte("hush-hush")}}
	node.Shim.Use(t, "-v=10")
	c, err := node.NewPod(t).TryCreate(t, config)
	if lacksCDI(t) {
		wantRefusal(t, err, "cdi")
		return
	}
	testnode.Must(t, err)
	testnode.Must(t, c.TryStart(t))
	check := func() {
		t.Helper()
		const script, want = "echo $GADGET $OWN", "first hush-hush"
		testnode.Equal(t, "ExecSync's variables", c.Exec(t, script), want)
		testnode.Equal(t, "an exec's variables", testnode.Crictl(t, "exec", c.ID, "sh", "-c", script), want)
	}
	check()

	// A running container keeps what it started with.
	const specFile = "/etc/cdi/gadget.json"
	spec := testnode.ReadFile(t, specFile)
	defer testnode.WriteFile(t, specFile, spec)
	testnode.WriteFile(t, specFile, strings.ReplaceAll(spec, "GADGET=first", "GADGET=changed"))
	node.Shim.Kill(t)
	node.Shim.Start(t, "-v=10")
	check()

	// The backup of its edits has what a device adds, but never the kubelet's variables.
	for _, search := range [][]string{{"hush-hush"}, {"--exclude=edits.json", "GADGET="}} {
		if found, _ := exec.Command("grep", slices.Concat([]string{"-rl"}, search, []string{"/var/lib/dockshim", "/var/log/dockshim.log"})...).CombinedOutput(); len(found) > 0 {
			t.Errorf("a variable was logged or stored: %s", found)
		}
	}
}

func TestMemoryIsReturnedAfterLargeOutputs(t *testing.T) {
	const flood = "dd if=/dev/zero bs=1000000 count=15 2>/dev/null"
	node.Shim.Use(t)
	c := node.NewPod(t).Run(t, "app", testnode.Idle)
	residentMiB := func() int {
		process, err := procfs.NewProc(node.Shim.PID())
		testnode.Must(t, err)
		status, err := process.NewStatus()
		testnode.Must(t, err)
		return int(status.VmRSS >> 20)
	}
	for _, test := range []struct {
		name, script string
		timeout      int64
	}{
		{"replies", flood, 0},
		{"time-outs", flood + "; sleep 1000", 15},
	} {
		before := residentMiB()
		var group sync.WaitGroup
		for range 20 {
			group.Go(func() {
				reply, err := node.Runtime.ExecSync(t.Context(), &runtimeapi.ExecSyncRequest{ContainerId: c.ID, Cmd: []string{"sh", "-c", test.script}, Timeout: test.timeout})
				if (err != nil) != (test.timeout > 0) || err == nil && len(reply.GetStdout()) != 15_000_000 {
					t.Errorf("%s: %d bytes, %v", test.name, len(reply.GetStdout()), err)
				}
			})
		}
		group.Wait()
		after, start := residentMiB(), time.Now()
		testnode.Within(t, 30*time.Second, func() error {
			if now := residentMiB(); now >= 60 {
				return fmt.Errorf("%s: dockshim still holds %d MiB", test.name, now)
			}
			return nil
		})
		t.Logf("%s: RSS went from %d MiB to %d, and was %d after %.0f s", test.name, before, after, residentMiB(), time.Since(start).Seconds())
	}
}

// A pod with a pause container has no wrapper, so its probes go through Docker.
func TestProbesBypassDocker(t *testing.T) {
	t.Parallel()
	c := node.NewPod(t).Run(t, "app", testnode.Idle)
	began := fmt.Sprint(time.Now().Add(-time.Second).Unix())
	reply, err := node.Runtime.ExecSync(t.Context(), &runtimeapi.ExecSyncRequest{
		ContainerId: c.ID, Cmd: []string{"sh", "-c", "ls /proc/$$/fd; echo err >&2; sleep 1000 & kill -USR1 $$"},
	})
	testnode.Must(t, err)
	testnode.Equal(t, "its descriptors, its error output and its code", fmt.Sprintf("%s|%s|%d", reply.GetStdout(), reply.GetStderr(), reply.GetExitCode()),
		"0\n1\n2\n|err\n|138")
	events := testnode.Docker(t, "events", "--since", began, "--until", fmt.Sprint(time.Now().Add(time.Second).Unix()), "--filter", "container="+c.ID)
	testnode.Equal(t, "Docker ran it", strings.Contains(events, "exec_start"), testnode.UsesPlain())
}
