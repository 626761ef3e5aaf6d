package plain

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/calls"
)

// refusalWait is how long Docker gets to end the stream after it has said why a command can't start.
const refusalWait = 250 * time.Millisecond

// A refusalFilter keeps Docker's own error out of an exec's stdout. When Docker
// cannot start a command, it writes one line there and ends the stream.
type refusalFilter struct {
	stdout     io.Writer
	tty        bool
	notStarted func() bool

	decided, refused bool
	cause            []byte
}

// Write decides at the first output. Without a terminal, Docker's line comes in
// one piece and ends with CRLF, so other output needs no question to Docker.
func (f *refusalFilter) Write(p []byte) (int, error) {
	if !f.decided {
		f.decided = true
		f.refused = (f.tty || bytes.HasSuffix(p, []byte("\r\n"))) && f.notStarted()
	}
	if !f.refused {
		return f.stdout.Write(p)
	}
	f.cause = append(f.cause, p...)
	return len(p), nil
}

// err returns why the command didn't start, or nil if it did.
func (f *refusalFilter) err() error {
	if !f.refused {
		return nil
	}
	return fmt.Errorf("cannot start the command: %s", bytes.TrimSpace(f.cause))
}

// notStarted reports whether an exec that has had output is without a process.
// Docker may take seconds to answer for a command that has left a child behind,
// so a stream that stays open is answer enough.
func (l *Launcher) notStarted(ctx context.Context, id string, tty bool, outputEnded <-chan struct{}) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := time.AfterFunc(refusalWait, func() {
		if !calls.IsClosed(outputEnded) {
			cancel()
		}
	})
	defer timer.Stop()
	state, err := l.engine.InspectExec(ctx, id)
	if errdefs.IsNotFound(err) {
		return !tty // the container has just stopped; on a terminal, the line may as well be shown
	}
	return err == nil && !state.Running && state.Pid == 0 // output can come before Docker 20.10 has noted the id
}
