//go:build linux

package monitor

import (
	"time"

	"golang.org/x/sys/unix"
)

// launched is a process that the runtime has made.
type launched struct {
	child
	at    time.Time // It is never later than the process's first instruction.
	stdio stdio
}

// launch wires up the stdio that a process wants, and has the runtime make the process.
func (m *monitor) launch(r *runtime, p *process, start func(*wiring) (child, error)) (made launched, err error) {
	w, err := m.newWiring(r.edits, p.terminal, p.fifos.GetStdin() != "")
	if err != nil {
		return made, err
	}
	made.at = time.Now()
	if made.child, err = start(w); err != nil {
		w.abandon()
		return made, err
	}
	if made.stdio, err = w.finish(); err != nil {
		_, _ = made.signal(unix.SIGKILL)
	}
	return made, err
}
