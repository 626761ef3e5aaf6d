package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"time"

	"github.com/containerd/errdefs"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/dockshim/dockshim/internal/core/container"
)

// firstSizeWait lets a command start in a terminal of the right size.
const firstSizeWait = 100 * time.Millisecond

// wanted says which streams a client has asked for, and whether they are a terminal's.
type wanted struct{ Stdin, Stdout, Stderr, TTY bool }

// stdio is the client's end of an exec or attach.
type stdio struct {
	in       io.Reader // nil if not wanted
	out, err io.Writer
	resize   <-chan remotecommand.TerminalSize
}

// A session joins a client to a process, and returns how that ended. Its context ends when the client has gone.
type session func(ctx context.Context, client container.Client) error

// offerSession returns a URL for an exec or attach.
func (s *Server) offerSession(kind string, want wanted, run session) (string, error) {
	if want.TTY && want.Stderr {
		return "", fmt.Errorf("a tty has no separate stderr: %w", errdefs.ErrInvalidArgument)
	}
	if !want.Stdin && !want.Stdout && !want.Stderr {
		return "", fmt.Errorf("one of stdin, stdout and stderr must be set: %w", errdefs.ErrInvalidArgument)
	}
	return s.offer(kind, func(c *client, w http.ResponseWriter, r *http.Request) {
		e := executor{client: c, want: want, run: run}
		if wsstream.IsWebSocketRequestWithStreamCloseProtocol(r) {
			serveV5(w, r, e)
			return
		}
		// On the wire, an attach is an exec that never has an exit code.
		options := &remotecommand.Options{Stdin: want.Stdin, Stdout: want.Stdout, Stderr: want.Stderr, TTY: want.TTY}
		remotecommand.ServeExec(w, r, e, "", "", "", nil, options, idleTimeout, setupTimeout, remotecommand.SupportedStreamingProtocols)
	})
}

// An executor runs one session for whichever protocol the client speaks.
type executor struct {
	client *client
	want   wanted
	run    session
}

// ExecInContainer implements remotecommand.Executor.
func (e executor) ExecInContainer(_ context.Context, _, _, _ string, _ []string, in io.Reader, out, errOut io.WriteCloser, _ bool, resize <-chan remotecommand.TerminalSize, _ time.Duration) error {
	return e.execute(stdio{in: in, out: out, err: errOut, resize: resize})
}

func (e executor) execute(streams stdio) error {
	ctx, cancel := context.WithCancel(e.client.present)
	defer cancel()
	reading, cancel := context.WithCancel(e.client.reading)
	defer cancel()
	client := container.Client{Out: cmp.Or(streams.out, io.Discard), Err: cmp.Or(streams.err, io.Discard), TTY: e.want.TTY, Reading: reading}
	if e.want.Stdin {
		client.In = streams.in
	}
	if e.want.TTY && streams.resize != nil {
		client.Size, client.Resizes = sizes(streams.resize)
	}
	err := e.run(ctx, client)
	if errors.Is(context.Cause(ctx), errGone) {
		return nil // there is no one to tell
	}
	return err
}

// sizes waits a moment for a terminal's first size. All of them are in the sequence.
func sizes(resize <-chan remotecommand.TerminalSize) (first container.Size, all iter.Seq[container.Size]) {
	select {
	case size := <-resize:
		first = container.Size{Height: size.Height, Width: size.Width}
	case <-time.After(firstSizeWait):
	}
	return first, func(yield func(container.Size) bool) {
		more := first == (container.Size{}) || yield(first)
		for size := range resize {
			more = more && yield(container.Size{Height: size.Height, Width: size.Width})
		}
	}
}
