package container

import (
	"context"
	"io"
	"iter"
	"sync"
)

// maxOutput is for stdout and stderr together. The kubelet refuses a reply over 16 MiB.
const maxOutput = 16<<20 - 1<<10

// Command is that of an exec probe. One that can't start has an exit code all the same: the kubelet would
// ignore an error, and the probe would never fail.
type Command struct {
	Args []string
	Env  []string // It is added to the container's.
	// Abort kills the command with all that it started. The function waits for its pid, or returns 0 if it never starts.
	Abort func(awaitPid func() int)
}

// Client is the caller's end of an exec or an attach.
type Client struct {
	In       io.Reader // Nil if it has no input.
	Out, Err io.Writer
	TTY      bool
	Size     Size           // The terminal's first, if that is known.
	Resizes  iter.Seq[Size] // Nil if there will be none.
	// Reading ends, with the cause, when the client has gone, or has long taken no output.
	Reading context.Context
}

// Size is that of a terminal.
type Size struct{ Height, Width uint16 }

// Output keeps what fits into the room that it shares with a command's other stream, and discards the rest.
type Output struct {
	Bytes []byte
	mu    *sync.Mutex
	room  *int
}

// NewOutputs is for one run of a command.
func NewOutputs() (stdout, stderr *Output) {
	stdout = &Output{mu: new(sync.Mutex), room: new(maxOutput)}
	return stdout, new(*stdout)
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	kept := p[:min(len(p), *o.room)]
	o.Bytes = append(o.Bytes, kept...)
	*o.room -= len(kept)
	return len(p), nil
}
