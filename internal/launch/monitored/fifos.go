package monitored

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/core/container"
)

// relay joins a client to fifos, which call names to the monitor. It returns once call has, and the client has all of the output.
func (l *Launcher) relay(ctx context.Context, c *container.Container, client container.Client, call func(*control.Stdio) error) error {
	var in, out, errOut fifo
	for _, f := range []*fifo{&in, &out, &errOut} {
		defer f.remove()
	}
	stem := l.monitors.home.Socket(c.PodID) + "-" + rand.Text()
	err := errors.Join(out.make(stem+"-out"), errOut.make(stem+"-err"))
	if client.In != nil {
		err = errors.Join(err, in.make(stem+"-in"))
	}
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { // At once, though a write to the client may be blocked.
		_, _, _ = in.writer.Close(), out.reader.Close(), errOut.reader.Close()
	})()

	if client.In != nil {
		go func() {
			_, _ = io.Copy(in.writer, client.In)
			_ = in.writer.Close()
			_, _ = io.Copy(io.Discard, client.In) // Or it would block the client's other streams.
		}()
	}
	var copying sync.WaitGroup
	var outErr, errErr error
	copying.Go(func() { outErr = out.copyTo(client.Out) })
	copying.Go(func() { errErr = errOut.copyTo(client.Err) })
	err = call(&control.Stdio{Stdin: in.path, Stdout: out.path, Stderr: errOut.path})
	_, _ = out.writer.Close(), errOut.writer.Close()
	copying.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return err
	}
	return errors.Join(outErr, errErr)
}

// fifo has both of its ends open, so that it neither ends nor loses anything before the monitor has opened it.
type fifo struct {
	path           string
	reader, writer *os.File
}

func (f *fifo) make(path string) (err error) {
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return &os.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	f.path = path
	if f.reader, err = os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0); err == nil {
		f.writer, err = os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK, 0)
	}
	return err
}

// copyTo closes the reader, so that a client that fails blocks nothing.
func (f *fifo) copyTo(client io.Writer) error {
	defer f.reader.Close()
	_, err := io.Copy(client, f.reader)
	return err
}

func (f *fifo) remove() {
	_, _, _ = f.reader.Close(), f.writer.Close(), os.RemoveAll(f.path)
}
