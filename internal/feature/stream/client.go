package stream

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// lingerTimeout is how long a client has to read what is still in the
	// kernel's buffers when its stream has ended.
	lingerTimeout = 5 * time.Minute
	// sendBuffer would grow to megabytes. A slow client's pings would be
	// answered behind all that, and it gives up on them after a minute.
	sendBuffer = 128 << 10
)

var (
	errGone    = errors.New("the client has disconnected")
	errStalled = errors.New("the client stopped reading, so the rest of the output was discarded")
)

// A client is a connection to the server. Below all protocols, it tells a slow
// reader from a stalled one, and sees when the peer has gone.
type client struct {
	net.Conn
	tcp          *net.TCPConn
	stallTimeout time.Duration
	upgraded     atomic.Bool
	closing      sync.Once
	unregister   func() bool

	present context.Context // ends with errGone
	reading context.Context // ends with errGone or errStalled
	gone    context.CancelCauseFunc
	stalled context.CancelCauseFunc
}

type clientListener struct {
	*net.TCPListener
	ctx          context.Context
	stallTimeout time.Duration
}

func (l clientListener) Accept() (net.Conn, error) {
	tcp, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	_ = tcp.SetWriteBuffer(sendBuffer)
	c := &client{Conn: tcp, tcp: tcp, stallTimeout: l.stallTimeout}
	c.present, c.gone = context.WithCancelCause(l.ctx)
	c.reading, c.stalled = context.WithCancelCause(c.present)
	c.unregister = context.AfterFunc(l.ctx, func() { _ = tcp.Close() })
	return c, nil
}

func (c *client) Read(p []byte) (int, error) {
	n, err := c.tcp.Read(p)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.gone(errGone)
		err = io.EOF // however it went, it is nothing for the library to log
	}
	return n, err
}

// Write retries on a timer, because the kernel wakes a blocked writer only when
// a third of its buffer is free, which takes a slow reader long. It outlasts a
// stall: a client whose connection just ends takes that for success.
func (c *client) Write(p []byte) (written int, err error) {
	progress := time.Now()
	for {
		_ = c.tcp.SetWriteDeadline(time.Now().Add(c.stallTimeout / 10)) // if it fails, so does the write
		n, err := c.tcp.Write(p[written:])
		written += n
		switch waited := time.Since(progress); {
		case err == nil:
			return written, nil
		case !errors.Is(err, os.ErrDeadlineExceeded), waited > idleTimeout:
			c.gone(errGone)
			return written, err
		case n > 0:
			progress = time.Now()
		case waited > c.stallTimeout:
			c.stalled(errStalled)
		}
	}
}

// SetDeadline leaves the write deadline to Write.
func (c *client) SetDeadline(t time.Time) error { return c.tcp.SetReadDeadline(t) }

// Close ends our side and waits, in the background, for the peer to end its
// own. A ping that reached a closed socket would reset the connection, and the
// output not yet read would be lost.
func (c *client) Close() error {
	c.closing.Do(func() {
		c.gone(errGone)
		_ = c.tcp.CloseWrite()
		go func() {
			timer := time.AfterFunc(lingerTimeout, func() { _ = c.tcp.Close() })
			_, _ = io.Copy(io.Discard, c.tcp)
			_ = c.tcp.Close()
			timer.Stop()
			c.unregister()
		}()
	})
	return nil
}
