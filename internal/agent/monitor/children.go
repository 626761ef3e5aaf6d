//go:build linux

package monitor

import (
	"fmt"
	"os"
	osexec "os/exec"
	"os/signal"
	"sync"
	"time"

	runc "github.com/containerd/go-runc"
	"golang.org/x/sys/unix"
)

// exit is how and when a process ended.
type exit struct {
	code int32
	at   time.Time
}

// child is a process that we will reap.
type child struct {
	pid    int
	exited <-chan exit
	// signal reports false if the process has ended.
	signal func(unix.Signal) (sent bool, _ error)
}

// children reaps the processes that the runtime leaves running. Each becomes our child when the runtime exits.
//
// One may end before we have read its pid. So while the runtime runs, only the known ones are reaped, and the rest wait as zombies.
type children struct {
	mu       sync.Mutex
	known    map[int]chan<- exit
	runtimes int
}

func (c *children) adopt() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	c.known = map[int]chan<- exit{}
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	go func() {
		for range ended {
			c.change(func() {})
		}
	}()
	return nil
}

// disown leaves orphans to init from now on. runsc waits for those of its helpers to be reaped, which we don't do while it runs.
func (*children) disown() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0) }

// run must surround each run of the runtime, or its own exit status could be reaped from under it.
func (c *children) run(runtime func() error) error {
	c.change(func() { c.runtimes++ })
	defer c.change(func() { c.runtimes-- })
	return runtime()
}

// launch is run for a runtime that leaves a process, and writes its pid to a file.
func (c *children) launch(pidFile string, runtime func() error) (made child, err error) {
	err = c.run(func() error {
		if err := runtime(); err != nil {
			return err
		}
		pid, err := runc.ReadPidFile(pidFile)
		if err != nil {
			return err
		}
		if err := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil); err != nil {
			return fmt.Errorf("process %d, which the runtime names, is not the monitor's child: %w", pid, err)
		}
		made = c.add(pid)
		return nil
	})
	return made, err
}

// start is launch for a command that stays in the foreground. Its stdio must be files.
func (c *children) start(cmd *osexec.Cmd) (made child, err error) {
	err = c.run(func() error {
		if err := cmd.Start(); err != nil {
			return err
		}
		made = c.add(cmd.Process.Pid)
		return cmd.Process.Release()
	})
	return made, err
}

func (c *children) add(pid int) child {
	exited := make(chan exit, 1)
	c.change(func() { c.known[pid] = exited })
	return child{pid, exited, func(signal unix.Signal) (bool, error) { return c.signal(pid, signal) }}
}

// signal reports false if the process has ended. Until we reap it, its pid can't come to mean another.
func (c *children) signal(pid int, signal unix.Signal) (sent bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known[pid] == nil {
		return false, nil
	}
	return true, unix.Kill(pid, signal)
}

// change reaps all that may be reaped afterwards.
func (c *children) change(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit()
	for pid := range c.known {
		c.reap(pid)
	}
	const anyChild = -1
	for c.runtimes == 0 && c.reap(anyChild) {
		continue
	}
}

func (c *children) reap(pid int) (reaped bool) {
	var status unix.WaitStatus
	pid, _ = unix.Wait4(pid, &status, unix.WNOHANG, nil)
	if exited := c.known[pid]; exited != nil {
		code := status.ExitStatus()
		if status.Signaled() {
			code = 128 + int(status.Signal())
		}
		exited <- exit{int32(code), time.Now()}
		delete(c.known, pid)
	}
	return pid > 0
}
