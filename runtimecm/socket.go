package runtimecm

import (
	"context"
	"errors"
	"net"
	"os"
	"regexp"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/host/proc"
)

const answerTimeout = time.Second

// whoAnswers sends a greeting to a socket, and returns the process that writes
// the answer: PID 0 if that is outside our PID namespace. SO_PEERCRED would
// name the socket's maker, which under socket activation is systemd.
// A server that is starting or stuck gives no answer, and no error.
func whoAnswers(ctx context.Context, socket, greeting string) (pid int, answered bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	dialer := net.Dialer{Control: passCredentials}
	conn, err := dialer.DialContext(ctx, "unix", socket)
	if err != nil {
		return 0, false, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, _ = conn.Write([]byte(greeting)) // if it fails, so does the read
	control := make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	n, length, _, _, _ := conn.(*net.UnixConn).ReadMsgUnix(make([]byte, 1024), control)
	messages, _ := unix.ParseSocketControlMessage(control[:max(length, 0)])
	if n <= 0 || len(messages) == 0 {
		return 0, false, nil
	}
	credentials, err := unix.ParseUnixCredentials(&messages[0])
	if err != nil {
		return 0, false, err
	}
	return int(credentials.Pid), true, nil
}

func passCredentials(_, _ string, conn syscall.RawConn) error {
	var err error
	controlErr := conn.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1) })
	return errors.Join(controlErr, err)
}

// listensOn reports whether the process holds the listening end of a socket.
func (p process) listensOn(socket string) bool {
	listeners := parseListeners(proc.Read(p.pid, "net/unix"))
	fds, _ := os.ReadDir(proc.Path(p.pid, "fd"))
	for _, fd := range fds {
		link, _ := os.Readlink(proc.Path(p.pid, "fd/"+fd.Name()))
		if path, ok := listeners[link]; ok && proc.SameFile(proc.Resolve(p.pid, path), socket) {
			return true
		}
	}
	return false
}

// A listening socket in /proc/net/unix: Num RefCount Protocol Flags Type St Inode Path.
var listenerLine = regexp.MustCompile(`(?m)^\S+ \S+ \S+ 00010000 \S+ \S+ +(\d+) ([^@\n].*)$`)

// parseListeners returns the paths of listening sockets, by the text of their links in /proc/PID/fd.
func parseListeners(table string) map[string]string {
	paths := map[string]string{}
	for _, match := range listenerLine.FindAllStringSubmatch(table, -1) {
		paths["socket:["+match[1]+"]"] = match[2]
	}
	return paths
}
