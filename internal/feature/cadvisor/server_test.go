package cadvisor

import (
	"context"
	"net"
	"os"
	"testing"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v2"
	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// serveRunning serves one running task, as a daemon would.
func serveRunning(t *testing.T, socket string, pid int, inherited []*os.File) *server {
	t.Helper()
	k := New("stub", "")
	k.Set(Entry{ID: "a", Phase: Running, PID: pid})
	s, err := listen(socket, k.tasks.methods(), inherited)
	if err != nil {
		t.Fatal(err)
	}
	closeAll(inherited)
	t.Cleanup(func() { closeAll(s.release()) })
	return s
}

func TestAConnectionOutlastsItsServer(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	socket := t.TempDir() + "/s"
	first := serveRunning(t, socket, 1, nil)
	conn, err := net.Dial("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	client := ttrpc.NewClient(conn)
	defer client.Close()
	tasks := taskapi.NewTTRPCTaskClient(client)
	wantPID := func(want uint32) {
		if got, err := tasks.State(ctx, &taskapi.StateRequest{ID: "a"}); err != nil || got.GetPid() != want {
			t.Errorf("got %v, %v; want the pid %d", got, err, want)
		}
	}
	wantPID(1)
	if _, err := tasks.Kill(ctx, &taskapi.KillRequest{ID: "a"}); status.Code(err) != codes.Unimplemented {
		t.Errorf("a kill gave %v", err)
	}

	// This call is made while nobody serves.
	held, answered := first.release(), make(chan struct{})
	go func() {
		defer close(answered)
		wantPID(2)
	}()
	serveRunning(t, socket, 2, held)
	<-answered
}

func TestABadFrameEndsOnlyItsConnection(t *testing.T) {
	socket := t.TempDir() + "/s"
	s := serveRunning(t, socket, 1, nil)
	for name, header := range map[string][]byte{
		"too long":      {0xff, 0, 0, 0, 0, 0, 0, 1, requestType, 0},
		"not a request": {0, 0, 0, 0, 0, 0, 0, 1, responseType, 0},
	} {
		conn, err := net.Dial("unix", socket)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		if _, err := conn.Write(header); err != nil {
			t.Fatal(err)
		}
		if n, err := conn.Read(header); n != 0 || os.IsTimeout(err) {
			t.Errorf("%s: read %d bytes, %v; want the end", name, n, err)
		}
	}
	if held := s.release(); len(held) != 0 {
		t.Errorf("%d broken connections were kept", len(held))
	}
}
