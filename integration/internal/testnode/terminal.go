package testnode

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Terminal is the user's side of a pseudo-terminal that a command runs in.
type Terminal struct {
	*os.File
	screen *bufio.Reader
}

// StartInTerminal starts cmd in a new one, of 24 rows and 80 columns.
func StartInTerminal(t T, cmd *exec.Cmd) Terminal {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	Must(t, err)
	user := os.NewFile(uintptr(fd), "ptmx")
	t.Cleanup(func() { _ = user.Close() })
	Must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	Must(t, err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	Must(t, err)
	defer tty.Close()

	term := Terminal{File: user, screen: bufio.NewReader(user)}
	term.Resize(t, 24, 80)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	Must(t, cmd.Start())
	return term
}

// Resize does what a window would.
func (term Terminal) Resize(t T, rows, columns uint16) {
	raw, err := term.SyscallConn()
	Must(t, err)
	Must(t, raw.Control(func(fd uintptr) {
		Must(t, unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
	}))
}

// Await reads until a text has been shown.
func (term Terminal) Await(t T, text string) {
	t.Helper()
	Must(t, term.SetReadDeadline(time.Now().Add(Timeout)))
	for seen := ""; !strings.Contains(seen, text); {
		line, err := term.screen.ReadString('\n')
		seen += line
		if err != nil {
			t.Fatalf("the terminal never showed %q: %v; it ends with %q", text, err, seen[max(0, len(seen)-300):])
		}
	}
}
