//go:build integration

package integration

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// Docker's files here take 1 MiB each, which is eight thousand lines.
func TestDockerBearsTheEmptyingOfItsCopiedLogFiles(t *testing.T) {
	const flag, fileSize, linesPerFile = "--docker-log-size=5MiB", 1 << 20, 8400
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{Config: map[string]any{"live-restore": true}})
	node.Shim.Use(t, flag, "--pod-monitor=false")
	c := node.NewPod(t).Run(t, "app", testnode.Idle)
	p := newPrinter(t, c)
	printFiles := func(n int) {
		for range n * linesPerFile {
			p.print(fmt.Sprintf("%099d", p.want.Len()))
		}
	}
	copyFiles := func(n int) {
		for range n {
			printFiles(1)
			p.awaitLog()
		}
	}
	wantTwoFiles := func(when string) {
		t.Helper()
		// A child that dockshim is starting can put the emptying off for a moment.
		testnode.Eventually(t, func() error {
			filled := 0
			for _, file := range dockerLogFiles(t, c) {
				filled += min(sizeOf(t, file), 1)
			}
			return testnode.Is("files that hold data "+when, filled, 2)
		})
	}
	wantDockerLogs := func(when string) {
		t.Helper()
		all := testnode.Docker(t, "logs", c.ID) + "\n"
		if len(all) < fileSize*3/4 || !strings.HasSuffix(p.want.String(), all) {
			t.Errorf("%s, docker logs printed %d bytes that are not the end of the output", when, len(all))
		}
		wantSameText(t, "a long tail "+when, testnode.Docker(t, "logs", "--tail=1000000", c.ID)+"\n", all)
		wantSameText(t, "a tail of two files "+when, testnode.Docker(t, "logs", "--tail=8000", c.ID)+"\n", all[len(all)-8000*100:])
		wantSameText(t, "the last hour "+when, testnode.Docker(t, "logs", "--since=1h", c.ID)+"\n", all)
	}

	copyFiles(7)
	wantTwoFiles("after many rotations")
	node.Shim.Kill(t)
	printFiles(3)
	node.Shim.Start(t, flag)
	p.awaitLog()
	wantTwoFiles("after a kill")
	wantDockerLogs("after a kill")

	// A reader that has paused keeps its files, whole.
	before := testnode.Docker(t, "logs", c.ID) + "\n"
	paused := exec.CommandContext(t.Context(), "docker", "logs", c.ID)
	pipe, err := paused.StdoutPipe()
	testnode.Must(t, err)
	testnode.Must(t, paused.Start())
	first := make([]byte, 1)
	_, err = io.ReadFull(pipe, first)
	testnode.Must(t, err)
	copyFiles(2)
	rest, err := io.ReadAll(pipe)
	testnode.Must(t, err)
	testnode.Must(t, paused.Wait())
	wantSameText(t, "what a paused reader got", string(first)+string(rest), before)

	// A follower goes on. Docker's follower may itself lose lines at a rotation, so only its end is compared.
	followed, err := os.Create(filepath.Join(t.TempDir(), "followed"))
	testnode.Must(t, err)
	defer followed.Close()
	follow := exec.CommandContext(t.Context(), "docker", "logs", "--follow", c.ID)
	follow.Stdout = followed
	testnode.Must(t, follow.Start())
	for range 3 {
		testnode.Eventually(t, func() error {
			want := p.want.String()
			return testnode.Is("the follower has the last line", strings.HasSuffix(testnode.ReadFile(t, followed.Name()), want[len(want)-100:]), true)
		})
		copyFiles(1)
	}
	testnode.Must(t, follow.Process.Kill())
	_ = follow.Wait() // it was killed
	wantDockerLogs("after readers came and went")

	node.Dockerd.Restart(t)
	testnode.Eventually(t, node.Ready)
	copyFiles(2)
	wantTwoFiles("after a restart of dockerd")
	wantDockerLogs("after a restart of dockerd")

	testnode.Must(t, p.stdout.Close()) // or Docker would wait for more output
	c.Stop(t, 0)
	wantDockerLogs("after the exit")
	if log := node.Shim.Log(); strings.Contains(log, "lines may be lost") {
		t.Errorf("an emptied file was taken for a gap:\n%s", log)
	}
}
