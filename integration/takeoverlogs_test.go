//go:build integration

package integration

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// relink is the command of docs/migrating.md for going back.
const relink = `docker ps -q --filter label=io.kubernetes.docker.type=container |
  xargs docker inspect -f '{{if .LogPath}}{{.LogPath}} {{index .Config.Labels "io.kubernetes.container.logpath"}}{{end}}' |
  xargs -r -n2 ln -sf`

// A talker is a container from cri-dockerd that prints what the test tells it to.
type talker struct {
	*testnode.Container
	stdout *os.File
	want   strings.Builder
}

func runTalker(t *testing.T, driver string, options map[string]string) *talker {
	pod := runLegacySandbox(t, "host", 0)
	recorded := pod.recorded.Containers["agent/0"].Docker
	recorded.Config.Entrypoint = []string{"sleep", "86400"}
	recorded.HostConfig.LogConfig = container.LogConfig{Type: driver, Config: options}
	c := &talker{Container: pod.run(t, "agent/0", "").Container}
	if driver != "json-file" { // Docker names no file, so cri-dockerd makes no link.
		testnode.Must(t, os.Remove(c.LogPath))
	}
	var err error
	c.stdout, err = os.OpenFile("/proc/"+testnode.Docker(t, "inspect", "-f", "{{.State.Pid}}", c.ID)+"/fd/1", os.O_WRONLY, 0)
	testnode.Must(t, err)
	t.Cleanup(func() { _ = c.stdout.Close() })
	return c
}

// say prints about that many bytes, in lines that all differ, and waits until Docker has logged them.
func (c *talker) say(t *testing.T, size, lineSize int) {
	from, last := c.want.Len(), ""
	for c.want.Len() < from+size {
		last = fmt.Sprintf("<%d>", c.want.Len())
		c.want.WriteString(last + strings.Repeat(`"€.`, lineSize/5) + "\n")
	}
	last += "end"
	c.want.WriteString(last + "\n")
	_, err := io.WriteString(c.stdout, c.want.String()[from:])
	testnode.Must(t, err)
	testnode.Eventually(t, func() error {
		// Not with --tail: if that meets a rotation, dockerd looks for ever for the old file's end in the new one.
		logged, err := testnode.Output(exec.Command("docker", "logs", c.ID))
		return cmp.Or(err, testnode.Is("Docker's last line", logged[strings.LastIndexByte(logged, '\n')+1:], last))
	})
}

func (c *talker) awaitCopy(t *testing.T) {
	testnode.Eventually(t, func() error {
		want := c.want.String()
		return testnode.Is("the log has the last line", strings.HasSuffix(testnode.ReadFile(t, c.LogPath), want[strings.LastIndexByte(want, '<'):]), true)
	})
}

func (c *talker) stopAndPrune(t *testing.T) (logged string) {
	testnode.Must(t, c.stdout.Close()) // or Docker would wait for more output
	c.Stop(t, 0)
	testnode.Docker(t, "rm", c.ID)
	node.Shim.Restart(t)
	logged, _ = loggedOutput(t, c.LogPath)
	return logged
}

func TestTakeoverLogsRotate(t *testing.T) {
	var large, compressed, single *talker
	beforeTakeover(t, func() {
		large = runTalker(t, "json-file", nil)
		compressed = runTalker(t, "json-file", map[string]string{"max-size": "100k", "max-file": "20", "compress": "true", "tag": "app"})
		single = runTalker(t, "json-file", map[string]string{"max-size": "100k"})
		large.say(t, 12<<20, 1000)
		compressed.say(t, 1000, 100)
		single.say(t, 1000, 100)
	})

	t.Run("a large log, followed", func(t *testing.T) {
		c := large
		followed, err := os.Create(filepath.Join(t.TempDir(), "followed"))
		testnode.Must(t, err)
		defer followed.Close()
		follow := exec.CommandContext(t.Context(), "crictl", "logs", "-f", c.ID)
		follow.Stdout = followed
		testnode.Must(t, follow.Start())
		awaitFollower := func() {
			testnode.Eventually(t, func() error {
				return testnode.Is("the follower has every line", testnode.ReadFile(t, followed.Name()) == c.want.String(), true)
			})
		}
		awaitFollower()

		testnode.Must(t, rotateLog(t, c.Container))
		before := c.want.Len()
		c.say(t, 1000, 100)
		c.awaitCopy(t)
		testnode.Equal(t, "crictl logs", c.want.String()[before:], testnode.Crictl(t, "logs", c.ID)+"\n")
		awaitFollower()
		testnode.Must(t, follow.Process.Kill())
		_ = follow.Wait() // It was killed.

		logged := c.stopAndPrune(t)
		if len(logged) < 7<<20 || len(logged) > 10<<20 || !strings.HasSuffix(c.want.String(), "\n"+logged) {
			t.Errorf("the log has %d bytes, want the last lines of the output, from 10 MiB of Docker's file", len(logged))
		}
	})
	t.Run("Docker compresses while dockshim is down", func(t *testing.T) {
		c := compressed
		testnode.Must(t, rotateLog(t, c.Container))
		c.say(t, 200_000, 100)
		node.Shim.Kill(t)
		c.say(t, 400_000, 100)
		node.Shim.Start(t)
		testnode.Must(t, rotateLog(t, c.Container))
		// Docker cuts at 16 KiB, and its JSON spoils a character that is cut.
		long := strings.Repeat("0123456789", 5000) + "\n"
		c.want.WriteString(long)
		_, err := io.WriteString(c.stdout, long)
		testnode.Must(t, err)
		c.say(t, 1000, 100)
		wantSameText(t, "the log", c.stopAndPrune(t), c.want.String())
	})
	t.Run("Docker keeps one file, and going back", func(t *testing.T) {
		c := single
		testnode.Must(t, rotateLog(t, c.Container))
		for range 50 { // Docker 20.10 empties the file in place, so each line waits until the last is copied.
			line := fmt.Sprintf("<%d>%s\n", c.want.Len(), strings.Repeat(".", 5000))
			c.want.WriteString(line)
			_, err := io.WriteString(c.stdout, line)
			testnode.Must(t, err)
			c.awaitCopy(t)
		}
		logged, _ := loggedOutput(t, c.LogPath)
		wantSameText(t, "the log", logged, c.want.String())

		node.Shim.Stop(t)
		defer node.Shim.Start(t)
		testnode.Command(t, "sh", "-c", strings.Replace(relink, "ps -q", "ps -q --filter id="+c.ID, 1))
		target, _ := os.Readlink(c.LogPath)
		testnode.Equal(t, "the link", target, testnode.Docker(t, "inspect", "-f", "{{.LogPath}}", c.ID))
	})
}

func TestTakeoverLogsOfOtherDrivers(t *testing.T) {
	syslog, err := net.ListenPacket("udp", "127.0.0.1:0")
	testnode.Must(t, err)
	defer syslog.Close()
	talkers := map[string]*talker{}
	beforeTakeover(t, func() {
		for driver, options := range map[string]map[string]string{"local": nil, "syslog": {"syslog-address": "udp://" + syslog.LocalAddr().String()}} {
			talkers[driver] = runTalker(t, driver, options)
			talkers[driver].say(t, 1000, 100)
		}
		talkers["none"] = runTalker(t, "none", nil)
	})
	for driver, c := range talkers {
		t.Run(driver, func(t *testing.T) {
			// The kubelet asks for this every ten seconds if there is no file.
			_, err := node.Runtime.ReopenContainerLog(t.Context(), &runtimeapi.ReopenContainerLogRequest{ContainerId: c.ID})
			testnode.Must(t, err)
			testnode.Must(t, rotateLog(t, c.Container))
			if driver != "none" {
				c.say(t, 1000, 100)
			}
			wantSameText(t, "the log", c.stopAndPrune(t), c.want.String())
		})
	}
}
