package testnode

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Process is a daemon that a test started. It ends with the node, if not before.
type Process struct {
	name   string
	cmd    *exec.Cmd
	offset int // where this run begins in the log
	exited chan struct{}
}

// StartProcess starts cmd, and appends its output to /var/log/NAME.log.
func StartProcess(t T, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{name: name, cmd: cmd, offset: logSize(name), exited: make(chan struct{})}
	log, err := os.OpenFile(logPath(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	Must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // Wait reports the status
		close(p.exited)
	}()
	return p
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process was started and has not ended.
func (p *Process) Running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Log returns what this run of the process has printed.
func (p *Process) Log() string { return logSince(p.name, p.offset) }

// Await waits until ready returns nil. It ends the test, showing the log, if the process exits first.
func (p *Process) Await(t T, ready func() error) {
	t.Helper()
	awaited := false
	defer func() {
		if !awaited {
			t.Logf("%s printed:\n%s", p.name, lastLines(p.Log()))
		}
	}()
	Eventually(t, func() error {
		if !p.Running() {
			t.Fatalf("%s ended: %v", p.name, p.cmd.ProcessState)
		}
		return ready()
	})
	awaited = true
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(t T, sig syscall.Signal) {
	t.Helper()
	if err := p.cmd.Process.Signal(sig); !errors.Is(err, os.ErrProcessDone) {
		Must(t, err)
	}
}

// Wait waits for the process to end and returns its exit code, which is -1 after a signal.
func (p *Process) Wait(t T) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Timeout):
		t.Fatalf("%s is still running. It printed:\n%s", p.name, lastLines(p.Log()))
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop ends the process with SIGTERM, if it is running, and waits for it.
func (p *Process) Stop(t T) {
	t.Helper()
	p.end(t, syscall.SIGTERM)
}

// Kill ends the process with SIGKILL, if it is running, and waits for it.
func (p *Process) Kill(t T) {
	t.Helper()
	p.end(t, syscall.SIGKILL)
}

func (p *Process) end(t T, sig syscall.Signal) {
	t.Helper()
	if p.Running() {
		p.Signal(t, sig)
		p.Wait(t)
	}
}

// ShowLogOnFailure has a failing test print the end of what the named process logged while it ran.
func ShowLogOnFailure(t T, name string) {
	offset := logSize(name)
	t.Cleanup(func() {
		if log := logSince(name, offset); t.Failed() && log != "" {
			t.Logf("%s printed:\n%s", name, lastLines(log))
		}
	})
}

func logPath(name string) string { return filepath.Join("/var/log", name+".log") }

func logSize(name string) int {
	info, err := os.Stat(logPath(name))
	if err != nil {
		return 0
	}
	return int(info.Size())
}

func logSince(name string, offset int) string {
	log, _ := os.ReadFile(logPath(name)) // a process that never ran has printed nothing
	return string(log[min(offset, len(log)):])
}

func lastLines(log string) string {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	return strings.Join(lines[max(0, len(lines)-30):], "\n")
}
