//go:build linux

package monitor

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/containerd/console"
	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/crilog"
	"github.com/dockshim/dockshim/internal/agent/oci"
)

// On Docker 20.10 a container's parent is containerd's own shim. The runc wrapper gives the container's stdio
// to the monitor, and the shim gets Docker's copy.

func (m *monitor) takeStdio(r *control.TakeStdioRequest) (*control.TakeStdioResponse, error) {
	folder := m.home.Containers().Folder(r.GetContainerId())
	edits, err := folder.Load()
	if err != nil {
		return nil, err
	} else if edits.Monitor == nil {
		return nil, fmt.Errorf("the edits of container %s are not for a monitor", folder.ID())
	}
	if err := control.SaveRelay(folder); err != nil {
		return nil, err
	}
	log, err := crilog.Open(edits.Monitor.LogPath, m.counters, os.Stderr)
	if err != nil {
		return nil, err
	}
	reply := &control.TakeStdioResponse{}
	if r.GetConsoleSocket() == "" {
		err = m.relayPipes(folder, log, r)
	} else {
		reply.ConsoleSocket, err = m.relayTerminal(folder, edits, log, r.GetConsoleSocket())
	}
	if err != nil {
		log.Close()
	}
	return reply, err
}

func (m *monitor) relayPipes(folder oci.Folder, log *crilog.Log, r *control.TakeStdioRequest) error {
	in, inErr := openWriter(r.GetContainer().GetStdin())
	out, outErr := openReader(r.GetContainer().GetStdout())
	errOut, errErr := openReader(r.GetContainer().GetStderr())
	input, inputErr := openReader(r.GetShim().GetStdin())
	if err := errors.Join(inErr, outErr, errErr, inputErr); err != nil {
		closeAll(in, out, errOut, input)
		return err
	}
	s := m.startStreams(folder, stdio{in: in, out: out, err: errOut}, log, r.GetShim().GetStdout(), r.GetShim().GetStderr())
	go func() { // The shim closes its end when it deletes the container, if not before.
		defer input.Close()
		s.stdio.feed(input)
		s.stdio.closeInput()
	}()
	return nil
}

// relayTerminal returns the socket at which it waits for the container's terminal.
func (m *monitor) relayTerminal(folder oci.Folder, edits *oci.Edits, log *crilog.Log, shimsSocket string) (string, error) {
	w, err := m.newWiring(edits, true, true)
	if err != nil {
		return "", err
	}
	shims, err := offerTerminal(shimsSocket)
	copied, toCopy, pipeErr := os.Pipe() // A terminal has too little room for Docker's copy.
	if err = errors.Join(err, pipeErr); err != nil {
		w.abandon()
		closeAll(shims, copied, toCopy)
		return "", err
	}
	go func() {
		defer closeAll(shims, copied, toCopy)
		own, err := w.finish()
		if err != nil { // The runtime has failed, and says why.
			log.Close()
			return
		}
		m.startStreams(folder, own, log, pathOf(toCopy), "")
		_ = toCopy.Close()
		go own.feed(sizingReader{shims, own})
		_, _ = io.Copy(shims, copied)
	}()
	return w.console.Path(), nil
}

// offerTerminal sends containerd's shim a terminal that passes all bytes as they are, and returns the other side of it.
func offerTerminal(socket string) (*os.File, error) {
	theirs, path, err := console.NewPty()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	ours, err := os.OpenFile(path, os.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return ours, err
	}
	defer conn.Close()
	err = withFD(ours, makeRaw)
	_, _, sendErr := conn.WriteMsgUnix([]byte(path), unix.UnixRights(int(theirs.Fd())), nil)
	return ours, errors.Join(err, sendErr)
}

func makeRaw(terminal int) error {
	settings := unix.Termios{Cflag: unix.CS8 | unix.CREAD | unix.B38400}
	settings.Cc[unix.VMIN] = 1
	return unix.IoctlSetTermios(terminal, unix.TCSETS, &settings)
}

// sizingReader passes on the size that `docker attach` gives the shim's terminal. Nothing tells of a change, so it looks at each key.
type sizingReader struct {
	shims *os.File
	own   stdio
}

func (r sizingReader) Read(keys []byte) (int, error) {
	n, err := r.shims.Read(keys)
	_ = withFD(r.shims, func(fd int) error {
		size, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
		if err == nil && size.Row > 0 {
			err = r.own.resize(*size)
		}
		return err
	})
	return n, err
}

func pathOf(file *os.File) (path string) {
	_ = withFD(file, func(fd int) error {
		path = fmt.Sprint("/proc/self/fd/", fd)
		return nil
	})
	return path
}
