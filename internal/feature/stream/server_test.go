package stream

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"golang.org/x/net/websocket"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/coretest"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
	"github.com/dockshim/dockshim/internal/host/cgroup"
)

// oneContainer knows a container, under any id but "", and a pod on the host network.
type oneContainer struct{ *container.Container }

func (l oneContainer) RunningContainer(id string) (*container.Container, error) {
	if id == "" {
		return nil, errdefs.ErrNotFound
	}
	return l.Container, nil
}

func (oneContainer) PodNetwork(string) (PodNetwork, error) { return PodNetwork{}, nil }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startServer(t *testing.T, command dockertest.Command) (*Server, *dockertest.Engine) {
	r := coretest.NewWithExec(t, coretest.Failed, command)
	id := r.Create(r.RunPod(0), "app")
	must(t, r.Containers.Start(t.Context(), id))
	cgroups, err := cgroup.Open(r.Dir + "/cgroup")
	must(t, err)
	s, err := New("", cgroups, oneContainer{r.Container(id)})
	must(t, err)
	s.stallTimeout = 2 * time.Second
	done := make(chan error)
	go func() { done <- s.Run(t.Context()) }()
	t.Cleanup(func() { must(t, <-done) })
	return s, r.Engine
}

func dialExec(t *testing.T, s *Server, protocol string, cmd ...string) *websocket.Conn {
	reply, err := s.Exec(t.Context(), &runtimeapi.ExecRequest{ContainerId: "c", Cmd: cmd, Stdin: true, Stdout: true})
	must(t, err)
	ws, err := websocket.Dial(strings.Replace(reply.Url, "http", "ws", 1), protocol, "http://127.0.0.1")
	must(t, err)
	t.Cleanup(func() { _ = ws.Close() })
	return ws
}

// receive reads a session to its end, and calls pace after each message.
func receive(t *testing.T, ws *websocket.Conn, pace func()) (stdout []byte, end status) {
	for ; ; pace() {
		var message []byte
		must(t, websocket.Message.Receive(ws, &message))
		if message[0] == statusChannel {
			must(t, json.Unmarshal(message[1:], &end))
			return stdout, end
		}
		stdout = append(stdout, message[1:]...)
	}
}

func TestBindAddress(t *testing.T) {
	for address, want := range map[string]string{
		"": "http://127.0.0.1:", "127.0.0.2": "http://127.0.0.2:", "127.0.0.3:0": "http://127.0.0.3:", "localhost": "http://127.0.0.1:",
	} {
		s, err := New(address, nil, nil)
		must(t, err)
		if s.baseURL != "http://"+s.listener.Addr().String() || !strings.HasPrefix(s.baseURL, want) {
			t.Errorf("%q: listens on %s and hands out %s, want %s", address, s.listener.Addr(), s.baseURL, want)
		}
		must(t, s.listener.Close())
	}
	if _, err := New("127.0.0.1:99999", nil, nil); !errdefs.IsInvalidArgument(err) {
		t.Errorf("a bad port: %v", err)
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	s, _ := startServer(t, nil)
	ctx, cmd := t.Context(), []string{"true"}
	refused := func(_ fmt.Stringer, err error) {
		t.Helper()
		if !errdefs.IsInvalidArgument(err) && !errdefs.IsNotFound(err) {
			t.Errorf("got %v", err)
		}
	}
	refused(s.Exec(ctx, nil))
	refused(s.Attach(ctx, nil))
	refused(s.ExecSync(ctx, nil))
	refused(s.Exec(ctx, &runtimeapi.ExecRequest{ContainerId: "c", Cmd: cmd}))
	refused(s.Exec(ctx, &runtimeapi.ExecRequest{ContainerId: "c", Cmd: cmd, Tty: true, Stderr: true}))
	refused(s.ExecSync(ctx, &runtimeapi.ExecSyncRequest{ContainerId: "c", Cmd: []string{"echo", "\xff"}}))
	refused(s.PortForward(ctx, &runtimeapi.PortForwardRequest{PodSandboxId: "p", Port: []int32{65536}}))
}

func TestPendingStreamsAreLimitedAndEachURLWorksOnce(t *testing.T) {
	s, _ := startServer(t, nil)
	offer := func() (*runtimeapi.PortForwardResponse, error) {
		return s.PortForward(t.Context(), &runtimeapi.PortForwardRequest{PodSandboxId: "p"})
	}
	var url string
	for range maxPending {
		reply, err := offer()
		must(t, err)
		url = reply.Url
	}
	if _, err := offer(); !errdefs.IsResourceExhausted(err) {
		t.Fatalf("past the limit: %v", err)
	}
	for _, want := range []int{http.StatusBadRequest, http.StatusNotFound} { // a plain GET is no upgrade
		response, err := http.Get(url)
		must(t, err)
		must(t, response.Body.Close())
		if response.StatusCode != want {
			t.Errorf("got %s, want %d", response.Status, want)
		}
	}
	_, err := offer()
	must(t, err)
}

func TestBothWebSocketVersionsCarryTheExitCode(t *testing.T) {
	s, _ := startServer(t, func(_ context.Context, _ []string, in io.Reader, out, _ io.Writer) int {
		_, _ = io.CopyN(out, in, 5)
		return 7
	})
	for _, protocol := range []string{"v4.channel.k8s.io", protocolV5} {
		ws := dialExec(t, s, protocol, "head")
		must(t, websocket.Message.Send(ws, []byte("\x00hello")))
		stdout, end := receive(t, ws, func() {})
		if got := fmt.Sprintf("%s %s %v", stdout, end.Reason, end.Details.Causes); got != "hello NonZeroExitCode [{ExitCode 7}]" {
			t.Errorf("%s: got %s", protocol, got)
		}
	}
}

func TestAStalledClientIsCutOffAndASlowOneIsNot(t *testing.T) {
	const size, chunkSize = 40 << 20, 32 << 10
	written := make(chan error, 1)
	s, _ := startServer(t, func(_ context.Context, _ []string, _ io.Reader, out, _ io.Writer) int {
		var err error
		for i := 0; i < size/chunkSize && err == nil; i++ {
			_, err = out.Write(make([]byte, chunkSize))
		}
		written <- err
		return 0
	})

	slowUntil := time.Now().Add(2 * s.stallTimeout)
	stdout, end := receive(t, dialExec(t, s, protocolV5, "flood"), func() {
		if time.Now().Before(slowUntil) {
			time.Sleep(20 * time.Millisecond)
		}
	})
	if err := <-written; err != nil || len(stdout) != size || end.Status != "Success" {
		t.Errorf("the slow client got %d bytes and %+v; the command got %v", len(stdout), end, err)
	}

	stalled := dialExec(t, s, protocolV5, "flood")
	if <-written == nil {
		t.Error("all of the output was buffered for a client that read nothing")
	}
	_, end = receive(t, stalled, func() {})
	if end.Message != errStalled.Error() {
		t.Errorf("the stalled client's stream ended with %+v", end)
	}
}

func TestExecSyncMakesThreeCalls(t *testing.T) {
	s, fake := startServer(t, nil)
	reply, err := s.ExecSync(t.Context(), &runtimeapi.ExecSyncRequest{ContainerId: "c", Cmd: []string{"echo", "hello"}, Timeout: 60})
	must(t, err)
	if !bytes.Equal(reply.Stdout, []byte("hello\n")) {
		t.Errorf("got %v", reply)
	}
	for _, route := range []string{dockertest.ExecCreate, dockertest.ExecStart, dockertest.ExecInspect} {
		if n := fake.Count(route); n != 1 {
			t.Errorf("%d calls of %v, want 1", n, route)
		}
	}
}

func TestExecSyncTimesOutWhereverDockerHangs(t *testing.T) {
	for _, route := range []string{dockertest.ExecCreate, dockertest.ExecStart, dockertest.ExecInspect} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			s, fake := startServer(t, nil)
			defer fake.Inject(dockertest.Fault{Route: route, Do: dockertest.Hang}).Lift()
			_, err := s.ExecSync(t.Context(), &runtimeapi.ExecSyncRequest{ContainerId: "c", Cmd: []string{"true"}, Timeout: 1})
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
		})
	}
}
