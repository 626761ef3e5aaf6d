package stream

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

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
