//go:build integration

package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestLogsFollowThroughRotations(t *testing.T) {
	t.Parallel()
	// Each round is a little over the size at which the kubelet rotates, and starts with one 100 kB line.
	const rounds, lines = 4, 7000
	p := runPod(t, "chatty", fmt.Sprintf(`
restartPolicy: Never
containers:
- name: app
  image: $BUSYBOX
  command:
  - sh
  - -c
  - |
    for round in $(seq %d); do
      until [ -e /go$round ]; do sleep 0.2; done
      head -c 100000 /dev/zero | tr '\0' $round; echo
      seq %d | awk -v round=$round '{ printf "%%d %%0100d\n", round, $1 }'
    done`, rounds, lines))
	logFolder := "/var/log/pods/default_chatty_" + p.get(t, ".metadata.uid") + "/app"
	// Kubelet 1.28 often loses track of a log as it rotates it, on containerd too. There each file gets its own follower.
	losesTrack := cluster.Minor(t) == 28

	var follower *testnode.Process
	var want strings.Builder
	for round := 1; round <= rounds; round++ {
		testnode.Eventually(t, func() error {
			files, err := filepath.Glob(logFolder + "/0.log*")
			return errors.Join(err, testnode.Is("log files", len(files), round))
		})
		if round == 1 || losesTrack {
			follower.Stop(t)
			follower = testnode.StartProcess(t, "kubectl-logs", exec.Command("kubectl", "logs", "--follow", p.object()))
			want.Reset()
		}
		p.exec(t, fmt.Sprint("touch /go", round))
		fmt.Fprintln(&want, strings.Repeat(fmt.Sprint(round), 100000))
		for line := 1; line <= lines; line++ {
			fmt.Fprintf(&want, "%d %0100d\n", round, line)
		}
		testnode.Eventually(t, func() error { return testnode.Is("bytes followed", len(follower.Log()), want.Len()) })
		testnode.Equal(t, "the output is what was written", follower.Log() == want.String(), true)
	}
	testnode.Equal(t, "kubectl's exit code", follower.Wait(t), 0)
	testnode.Equal(t, "bytes followed in all", len(follower.Log()), want.Len())
}

func TestLogsOfThePreviousAttempt(t *testing.T) {
	t.Parallel()
	p := createPod(t, "second-try", `
volumes: [{name: memory, emptyDir: {}}]
containers:
- name: app
  image: $BUSYBOX
  command: [sh, -c, "mkdir /memory/tried 2>/dev/null && { printf 'first, with no newline'; exit 1; }; echo second; sleep 86400"]
  volumeMounts: [{name: memory, mountPath: /memory}]`)
	p.await(t, ".status.containerStatuses[0].restartCount", "1")
	p.awaitLog(t, "second")
	testnode.Equal(t, "the previous log", kubectl(t, "logs", "--previous", p.object()), "first, with no newline")
}

func TestKubectlStreams(t *testing.T) {
	t.Parallel()
	p := runPod(t, "reachable", `
containers:
- name: app
  image: $BUSYBOX
  command: [sh, -c, "httpd -p 127.0.0.1:80 -h /var/www; while read -r line; do echo heard $line; done"]
  stdin: true`)

	t.Run("exec -it", func(t *testing.T) {
		// script gives kubectl a terminal.
		terminal := converse(t, "script", "--quiet", "--return", "--command", "stty rows 30 cols 100; kubectl exec -it "+p.object()+" -- sh", "/dev/null")
		terminal.say(t, `until [ "$(stty size)" = "30 100" ]; do sleep 0.1; done; echo on-$(tty)`, "on-/dev/pts/")
		terminal.say(t, "exit 7", "exit code 7")
	})
	t.Run("attach", func(t *testing.T) {
		converse(t, "kubectl", "attach", "--stdin", p.object()).say(t, "a knock", "heard a knock")
	})
	t.Run("cp", func(t *testing.T) {
		dir, content := t.TempDir(), make([]byte, 10<<20)
		_, _ = rand.Read(content)
		testnode.WriteFile(t, dir+"/sent", string(content))
		kubectl(t, "cp", dir+"/sent", string(p)+":/tmp/file")
		kubectl(t, "cp", string(p)+":/tmp/file", dir+"/received")
		testnode.Equal(t, "the file came back whole", testnode.ReadFile(t, dir+"/received") == string(content), true)
	})
	t.Run("port-forward", func(t *testing.T) {
		forwarder := testnode.StartProcess(t, "kubectl-port-forward", exec.Command("kubectl", "port-forward", p.object(), "8081:80"))
		defer forwarder.Stop(t)
		awaitPage(t, "127.0.0.1:8081", "hello")
	})
	t.Run("debug --target", func(t *testing.T) {
		kubectl(t, "debug", p.object(), "--target=app", "--container=debugger", "--profile=general", "--image="+testnode.Busybox, "--", "ps")
		p.await(t, ".status.ephemeralContainerStatuses[0].state.terminated.reason", "Completed")
		testnode.Contains(t, "the debugger's view", kubectl(t, "logs", p.object(), "--container=debugger"), "httpd -p 127.0.0.1:80")
	})
}

// conversation is a running program whose input stays open.
type conversation struct {
	*testnode.Process
	input io.Writer
}

func converse(t *testing.T, name string, args ...string) conversation {
	cmd := exec.Command(name, args...)
	input, err := cmd.StdinPipe()
	testnode.Must(t, err)
	process := testnode.StartProcess(t, "talk-"+name, cmd)
	t.Cleanup(func() { process.Kill(t) })
	return conversation{process, input}
}

// say sends a line, and waits for the answer.
func (c conversation) say(t *testing.T, line, answer string) {
	t.Helper()
	_, err := fmt.Fprintln(c.input, line)
	testnode.Must(t, err)
	testnode.Eventually(t, func() error {
		if log := c.Log(); !strings.Contains(log, answer) {
			return fmt.Errorf("no %q in:\n%s", answer, log)
		}
		return nil
	})
}
