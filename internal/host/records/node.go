package records

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/host/proc"
)

// RunDir holds what lasts only until a reboot.
const RunDir = "/run/dockshim"

// nodeLock is a file that only root can open, since whoever can open it can keep dockshim from starting.
const nodeLock = RunDir + "/lock"

// LockNode keeps every other dockshim off this node, whatever its socket and state folder, until the file is
// closed or the process ends. They would share /run/dockshim, Docker's containers and the pods' logs.
// The holder may remove /run/dockshim, which frees the node.
func LockNode() (*os.File, error) {
	var lock *os.File
	var err error
	calls.WaitForRelease(func() bool {
		err = findEarlierRelease()
		if err == nil {
			lock, err = lockFile(nodeLock)
		}
		return errors.As(err, new(rivalError))
	})
	return lock, err
}

// LockSetup keeps every other setup and reset off this node. Its file is outside /run/dockshim, and unlock removes it.
func LockSetup() (unlock func(), _ error) {
	const path = "/run/dockshim-setup.lock"
	lock, err := lockFile(path)
	if errors.As(err, new(rivalError)) {
		return nil, errors.New("another dockshim setup or reset is running on this node")
	} else if err != nil {
		return nil, err
	}
	return func() { _, _ = os.Remove(path), lock.Close() }, nil
}

// rivalError is the pid of another dockshim, or 0 for one outside our PID namespace.
type rivalError int

func (pid rivalError) Error() string {
	where := "on this node"
	if pid > 0 {
		where += fmt.Sprintf(", as process %d", int(pid))
	}
	return "another dockshim is running " + where + ": stop it first, as with systemctl stop dockshim.socket dockshim"
}

// lockFile takes a POSIX lock. Unlike one from flock, that names its owner, and no child inherits it.
func lockFile(path string) (*os.File, error) {
	for {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return nil, err
		}
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return nil, err
		}
		whole := unix.Flock_t{Type: unix.F_WRLCK}
		err = unix.FcntlFlock(file.Fd(), unix.F_SETLK, &whole)
		if errors.Is(err, unix.EAGAIN) {
			_ = unix.FcntlFlock(file.Fd(), unix.F_GETLK, &whole) // It only supplies the pid.
			err = rivalError(whole.Pid)
		} else if err != nil {
			err = fmt.Errorf("lock %s: %w", path, err)
		}
		if err != nil {
			_ = file.Close()
			return nil, err
		}
		// The last holder may have removed the file since we opened it.
		if proc.SameFile(fmt.Sprintf("/proc/self/fd/%d", file.Fd()), path) {
			return file, nil
		}
		_ = file.Close()
	}
}

// findEarlierRelease looks for a daemon from before the node's lock. It is known by its name, and by the
// lock on its state folder, wherever that is. One with a /run of its own is another node's.
func findEarlierRelease() error {
	locks, _ := os.ReadFile("/proc/locks") // A kernel without it has no locks to take either.
	for line := range strings.Lines(string(locks)) {
		// As in "1: FLOCK ADVISORY WRITE 812 00:1a:23 0 EOF".
		fields := strings.Fields(line)
		if len(fields) < 5 || fields[1] != "FLOCK" {
			continue
		}
		pid, err := strconv.Atoi(fields[4])
		if err != nil || pid == os.Getpid() {
			continue
		}
		if strings.HasPrefix(proc.Read(pid, "comm"), "dockshim") && proc.OwnedByRoot(pid) && proc.SameFile(proc.Path(pid, "root/run"), "/run") {
			return rivalError(pid)
		}
	}
	return nil
}
