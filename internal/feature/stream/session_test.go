package stream

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

// heldByDocker is about how much output Docker and its pipes buffer. It drops
// whatever of that is not read soon after the exit.
const heldByDocker = 1400 << 10

// A pausedClient reads nothing until it is resumed.
type pausedClient struct {
	resume chan struct{}
	got    []byte
}

func (c *pausedClient) Write(p []byte) (int, error) {
	<-c.resume
	c.got = append(c.got, p...)
	return len(p), nil
}

func TestOutputLeftAtTheExitIsFetchedWhileTheClientPauses(t *testing.T) {
	for name, test := range map[string]struct{ knownWhileRunning, knownAtExit, floods, trickles bool }{
		"a process that was held back":             {knownWhileRunning: true, knownAtExit: true, floods: true},
		"one that was held back before it's known": {knownAtExit: true, floods: true},
		"one that exits before it's known":         {},
		"one whose output comes in small pieces":   {trickles: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			child := exec.CommandContext(t.Context(), "sleep", "1000")
			must(t, child.Start())
			var known, exited atomic.Bool
			known.Store(test.knownWhileRunning)

			var sent bytes.Buffer
			var progress atomic.Int64
			fetched := make(chan struct{})
			s, _ := startServer(t, func(_ context.Context, _ []string, _ io.Reader, out, _ io.Writer) int {
				defer close(fetched)
				noise := rand.NewChaCha8([32]byte{})
				send := func(size int64) {
					n, _ := io.CopyN(io.MultiWriter(out, &sent), noise, size) // the comparison below shows a failure
					progress.Add(n)
				}
				for test.floods && !exited.Load() {
					send(chunkSize)
				}
				for i := 0; test.trickles && i < 300; i++ {
					send(1)
					time.Sleep(time.Millisecond) // so that each is read alone
				}
				send(heldByDocker)
				return 0
			})
			target, err := s.locator.RunningContainer("c")
			must(t, err)
			id, err := s.engine.CreateExec(t.Context(), target.ID, docker.Command{Args: []string{"flood"}, Stdio: docker.Stdio{Stdout: true}})
			must(t, err)
			conn, err := s.engine.StartExec(t.Context(), id, false)
			must(t, err)

			client := &pausedClient{resume: make(chan struct{})}
			relayed := make(chan error, 1)
			go func() {
				relayed <- relay(t.Context(), stdio{out: client, err: io.Discard}, process{conn: conn, pid: func() int {
					if known.Load() {
						return child.Process.Pid
					}
					return pidUnknown
				}})
			}()
			for seen := int64(0); test.floods && (seen == 0 || seen != progress.Load()); time.Sleep(3 * exitPoll) { // until all buffers are full
				seen = progress.Load()
			}
			exited.Store(true)
			must(t, child.Process.Kill())
			_ = child.Wait() // it was killed
			known.Store(test.knownAtExit)

			select {
			case <-fetched:
			case <-time.After(20 * time.Second):
				t.Error("the last output was left with Docker, which would drop it")
			}
			close(client.resume)
			must(t, <-relayed)
			<-fetched
			if !bytes.Equal(client.got, sent.Bytes()) {
				t.Errorf("the client got %d bytes that differ from the %d sent", len(client.got), sent.Len())
			}
		})
	}
}

func TestDockersRefusalEndsTheStreamAndIsNoOutput(t *testing.T) {
	s, _ := startServer(t, nil)
	for _, protocol := range []string{"v4.channel.k8s.io", protocolV5} {
		stdout, end := receive(t, dialExec(t, s, protocol, "missing"), func() {})
		if len(stdout) > 0 || end.Reason != "InternalError" || !strings.Contains(end.Message, `"missing": executable file not found`) {
			t.Errorf("%s: got %q and %+v", protocol, stdout, end)
		}
	}
}

func TestARefusalIsNoOutputThoughItsContainerHasGone(t *testing.T) {
	s, fake := startServer(t, nil)
	defer fake.Inject(dockertest.Fault{Route: dockertest.ExecInspect, Do: dockertest.Fail, Status: http.StatusNotFound}).Lift()
	if stdout, end := receive(t, dialExec(t, s, protocolV5, "missing"), func() {}); len(stdout) > 0 || !strings.Contains(end.Message, "cannot start") {
		t.Errorf("got %q and %+v", stdout, end)
	}
}

// The fake Engine, like Docker 20.10 for a moment, shows no process id for a command that runs.
func TestOutputThatLooksLikeARefusalFlowsWhileItsCommandRuns(t *testing.T) {
	const line = "like a refusal\r\n"
	for name, dockerHangs := range map[string]bool{"Docker knows no process id": false, "Docker doesn't answer": true} {
		t.Run(name, func(t *testing.T) {
			s, fake := startServer(t, func(_ context.Context, _ []string, in io.Reader, out, _ io.Writer) int {
				_, _ = io.WriteString(out, line)
				_, _ = io.Copy(io.Discard, in)
				return 0
			})
			if dockerHangs {
				defer fake.Inject(dockertest.Fault{Route: dockertest.ExecInspect, Do: dockertest.Hang}).Lift()
			}
			ws := dialExec(t, s, protocolV5, "greet")
			must(t, ws.SetReadDeadline(time.Now().Add(10*time.Second)))
			message := make([]byte, 1+len(line))
			_, err := io.ReadFull(ws, message)
			must(t, err)
			if string(message[1:]) != line {
				t.Errorf("got %q", message)
			}
		})
	}
}
