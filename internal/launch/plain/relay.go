package plain

import (
	"bytes"
	"context"
	"io"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/docker"
)

const (
	chunkSize = 32 << 10
	// reserveBytes holds, several times over, what Docker and its pipes buffer.
	reserveBytes = 4 << 20
	pidUnknown   = -1
	exitPoll     = 100 * time.Millisecond
)

// A process is Docker's end of an exec or attach.
type process struct {
	conn       *docker.Conn
	ended      chan<- struct{} // if set, closed when no more is read from conn
	tty        bool
	closeStdin bool       // pass the end of the client's stdin on
	pid        func() int // pidUnknown until Docker has told
	resize     func(ctx context.Context, size container.Size) error
}

// relay copies both ways until the output or ctx ends.
func relay(ctx context.Context, client container.Client, p process) error {
	defer p.conn.Close()
	defer context.AfterFunc(ctx, p.conn.Close)() // at once, though a write to the client may be blocked

	if client.In != nil {
		go func() {
			if _, err := io.Copy(p.conn, client.In); err != nil {
				_, _ = io.Copy(io.Discard, client.In) // or it would block the client's other streams
			} else if p.closeStdin {
				_ = p.conn.CloseWrite()
			}
		}()
	}
	if client.Resizes != nil {
		go func() {
			for size := range client.Resizes {
				if err := p.resize(ctx, size); err != nil {
					klog.V(4).InfoS("Cannot resize a terminal", "err", err)
				}
			}
		}()
	}

	output := &readAhead{added: make(chan struct{}, 1), taken: make(chan struct{}, 1)}
	go output.fill(ctx, p)
	err := docker.Split(client.Out, client.Err, output, p.tty)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// readAhead passes back-pressure on to a process for as long as it runs. Once
// it has exited, Docker waits two seconds for its output to be read and then
// drops the rest in silence, so that rest is fetched without waiting for the client.
type readAhead struct {
	added, taken chan struct{} // news for the other side
	err          error         // why added was closed

	mu   sync.Mutex
	held bytes.Buffer
}

func (r *readAhead) fill(ctx context.Context, p process) {
	defer close(r.added)
	if p.ended != nil {
		defer close(p.ended)
	}
	buf := make([]byte, chunkSize)
	for r.err == nil {
		if r.size() >= allowance(p.pid()) {
			select {
			case <-r.taken:
			case <-time.After(exitPoll):
			case <-ctx.Done():
				r.err = ctx.Err()
			}
			continue
		}
		var n int
		n, r.err = p.conn.Read(buf)
		r.mu.Lock()
		r.held.Write(buf[:n])
		r.mu.Unlock()
		calls.Signal(r.added)
	}
}

func (r *readAhead) Read(p []byte) (int, error) {
	for r.size() == 0 {
		if _, open := <-r.added; !open && r.size() == 0 {
			return 0, r.err
		}
	}
	defer calls.Signal(r.taken)
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.held.Read(p)
}

func (r *readAhead) size() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.held.Len()
}

// allowance is how many bytes may be read ahead of the client. A process that
// can't be watched yet may have exited or may run on, so it gets half of the
// reserve, and the other half is kept for its exit.
func allowance(pid int) int {
	switch {
	case pid == pidUnknown:
		return reserveBytes / 2
	case pid > 0 && unix.Kill(pid, 0) == nil:
		return 2 * chunkSize
	}
	return reserveBytes
}
