//go:build linux

package monitor

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	osexec "os/exec"
	"time"

	"github.com/containerd/console"
	runc "github.com/containerd/go-runc"
	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

// peerTimeout bounds the wait for someone who has been asked to open the other end of a fifo or a socket.
const peerTimeout = 10 * time.Second

// stdio is our end of a process's standard streams. One that the process lacks is nil. A terminal is both in and out.
type stdio struct {
	in, out, err *os.File
	terminal     bool
}

// feed copies a fifo to the process's input until the fifo ends, even if the process no longer reads.
func (s stdio) feed(from io.Reader) {
	buffer := make([]byte, 4<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 {
			_, _ = s.in.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

// closeInput leaves a terminal open, as its input has no end but ctrl-d.
func (s stdio) closeInput() {
	if !s.terminal {
		_ = s.in.Close()
	}
}

func (s stdio) resize(size unix.Winsize) error {
	if !s.terminal {
		return nil
	}
	return withFD(s.out, func(fd int) error { return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &size) })
}

func (s stdio) close() { closeAll(s.in, s.out, s.err) }

// wiring is a process's stdio while the runtime makes that process.
type wiring struct {
	runc.IO // Of this, go-runc calls only Set.

	ours    stdio
	theirs  stdio
	console *runc.Socket
}

// newWiring gives a process without input /dev/null.
func (m *monitor) newWiring(edits *oci.Edits, terminal, input bool) (w *wiring, err error) {
	w = &wiring{}
	if terminal {
		w.console, err = runc.NewConsoleSocket(m.socket + "-" + rand.Text())
		return w, err
	}
	var inErr, outErr, errErr error
	if input {
		w.theirs.in, w.ours.in, inErr = os.Pipe()
	}
	w.ours.out, w.theirs.out, outErr = os.Pipe()
	w.ours.err, w.theirs.err, errErr = os.Pipe()
	err = errors.Join(inErr, outErr, errErr, edits.HandOverPipe(w.theirs.in), edits.HandOverPipe(w.theirs.out), edits.HandOverPipe(w.theirs.err))
	if err != nil {
		w.abandon()
	}
	return w, err
}

// makeOwnTerminal is for a runtime that takes a terminal as its own stdio, and sends us none. Without a terminal it does nothing.
func (w *wiring) makeOwnTerminal(size unix.Winsize) error {
	if w.console == nil {
		return nil
	}
	_, w.console = w.console.Close(), nil
	ours, path, err := console.NewPty()
	if err != nil {
		return err
	}
	defer ours.Close()
	terminal, err := pollable(ours.Fd())
	theirs, openErr := os.OpenFile(path, os.O_RDWR|unix.O_NOCTTY, 0)
	w.ours, w.theirs = stdio{in: terminal, out: terminal, terminal: true}, stdio{in: theirs, out: theirs, err: theirs}
	return errors.Join(err, openErr, w.ours.resize(size))
}

// Set implements runc.IO.
func (w *wiring) Set(runtime *osexec.Cmd) {
	if w.theirs.in != nil {
		runtime.Stdin = w.theirs.in
	}
	if w.console == nil {
		runtime.Stdout, runtime.Stderr = w.theirs.out, w.theirs.err
	}
}

// finish follows the runtime's success.
func (w *wiring) finish() (stdio, error) {
	w.theirs.close()
	if w.console == nil {
		return w.ours, nil
	}
	defer w.console.Close()
	defer time.AfterFunc(peerTimeout, func() { _ = w.console.Close() }).Stop()
	received, err := w.console.ReceiveMaster()
	if err != nil {
		return stdio{}, err
	}
	defer received.Close()
	terminal, err := pollable(received.Fd())
	return stdio{in: terminal, out: terminal, terminal: true}, err
}

func (w *wiring) abandon() {
	w.ours.close()
	w.theirs.close()
	if w.console != nil {
		_ = w.console.Close()
	}
}

// pollable returns a copy of a descriptor on which a wait costs no thread, and can have a deadline.
func pollable(fd uintptr) (*os.File, error) {
	copied, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = unix.SetNonblock(copied, true)
	return os.NewFile(uintptr(copied), "terminal"), err
}

// openReader returns nil for no path. The file ends as soon as it has no writer.
func openReader(path string) (*os.File, error) {
	if path == "" {
		return nil, nil
	}
	return os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// openWriter returns nil for no path. It waits for a reader, since dockerd opens its ends in the background.
func openWriter(path string) (*os.File, error) {
	for deadline := time.Now().Add(peerTimeout); path != ""; time.Sleep(time.Millisecond) {
		if file, err := os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK, 0); !errors.Is(err, unix.ENXIO) || time.Now().After(deadline) {
			return file, err
		}
	}
	return nil, nil
}

// openPeer opens the far ends that a process's stdio is to be copied from and to.
func openPeer(stdin, stdout, stderr string) (peer stdio, err error) {
	var inErr, outErr, errErr error
	peer.in, inErr = openReader(stdin)
	peer.out, outErr = openWriter(stdout)
	peer.err, errErr = openWriter(stderr)
	if err = errors.Join(inErr, outErr, errErr); err != nil {
		peer.close()
	}
	return peer, err
}

// withFD does without os.File.Fd, which would make the file block.
func withFD(file *os.File, use func(fd int) error) (err error) {
	raw, rawErr := file.SyscallConn()
	if rawErr == nil {
		rawErr = raw.Control(func(fd uintptr) { err = use(int(fd)) })
	}
	return errors.Join(rawErr, err)
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // Nothing is buffered, and a nil file is no harm.
	}
}
