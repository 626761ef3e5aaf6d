//go:build linux

package monitor

import (
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// launched is a process that the runtime has made.
type launched struct {
	pid    int
	at     time.Time // It is never later than the process's first instruction.
	exited <-chan exit
	stdio  stdio
}

// launch wires up the stdio that a process wants, and has the runtime make the process.
func (m *monitor) launch(r *runtime, pidFile string, p *process, run func(*wiring) error) (made launched, err error) {
	w, err := m.newWiring(r.edits, p.terminal, p.fifos.GetStdin() != "")
	if err != nil {
		return made, err
	}
	made.at = time.Now()
	made.pid, made.exited, err = m.children.launch(pidFile, func() error { return run(w) })
	if err != nil {
		w.abandon()
		return made, err
	}
	if made.stdio, err = w.finish(); err != nil {
		_, _ = m.children.signal(made.pid, unix.SIGKILL)
	}
	return made, err
}

// signal tells Docker, in containerd's words, of a process that has ended.
func (m *monitor) signal(p *process, signal unix.Signal) error {
	sent, err := m.children.signal(int(p.describe().GetPid()), signal)
	if !sent {
		return status.Error(codes.NotFound, "process already finished")
	}
	return err
}
