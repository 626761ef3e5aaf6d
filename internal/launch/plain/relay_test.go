package plain

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"

	core "github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func runningContainer(t *testing.T, command dockertest.Command) (_ *docker.Client, id string) {
	fake := dockertest.New(t, dockertest.Options{Exec: command})
	fake.AddImage(dockertest.Image{RepoTags: []string{"app:latest"}})
	id, err := fake.Add(dockertest.Container{Config: container.Config{Image: "app:latest"}, Status: container.StateRunning})
	must(t, err)
	engine, err := docker.New(fake.Endpoint(), time.Minute, nil)
	must(t, err)
	_, err = engine.Connect(t.Context())
	must(t, err)
	return engine, id
}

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
			engine, containerID := runningContainer(t, func(_ context.Context, _ []string, _ io.Reader, out, _ io.Writer) int {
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
			id, err := engine.CreateExec(t.Context(), containerID, docker.Command{Args: []string{"flood"}, Stdio: docker.Stdio{Stdout: true}})
			must(t, err)
			conn, err := engine.StartExec(t.Context(), id, false)
			must(t, err)

			client := &pausedClient{resume: make(chan struct{})}
			relayed := make(chan error, 1)
			go func() {
				relayed <- relay(t.Context(), core.Client{Out: client, Err: io.Discard}, process{conn: conn, pid: func() int {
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
