package runtimecm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/opencontainers/runc/libcontainer/system"
	"github.com/prometheus/procfs"

	"github.com/dockshim/dockshim/internal/host/proc"
)

const (
	roleDockerd    = "dockerd"
	roleContainerd = "containerd"
	roleShim       = "shim"
	roleHelper     = "helper"
)

// process is one life of a PID. The zero value is no process.
type process struct {
	pid     int
	started uint64
	name    string
	role    string
}

// identify pins down who has a PID now. Whatever is read of the PID after
// this, and before alive last says yes, is true of that process.
func identify(pid int, role string) (process, bool) {
	stat, err := system.Stat(pid)
	if err != nil || stat.State == system.Zombie || stat.State == system.Dead {
		return process{}, false
	}
	return process{pid: pid, started: stat.StartTime, name: stat.Name, role: role}, true
}

func (p process) alive() bool {
	now, ok := identify(p.pid, p.role)
	return ok && now.started == p.started
}

func (p process) inOurPIDNamespace() bool {
	return proc.SameFile(proc.Path(p.pid, "ns/pid"), "/proc/self/ns/pid")
}

func (p process) oomScore() (int, error) {
	return strconv.Atoi(strings.TrimSpace(proc.Read(p.pid, "oom_score_adj")))
}

func (p process) lowerOOMScore(score int) error {
	if have, err := p.oomScore(); err == nil && have <= score || !p.alive() {
		return nil
	}
	err := os.WriteFile(proc.Path(p.pid, "oom_score_adj"), []byte(strconv.Itoa(score)), 0)
	switch {
	case err == nil || !p.alive():
		return nil
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%s keeps its OOM score: lowering it to %d needs CAP_SYS_RESOURCE", p.role, score)
	}
	return fmt.Errorf("cannot set the OOM score of %s: %w", p.role, err)
}

// uid returns the process's real user, or false if it has ended.
func (p process) uid() (uint64, bool) {
	found, err := procfs.NewProc(p.pid)
	if err != nil {
		return 0, false
	}
	status, err := found.NewStatus()
	return status.UIDs[0], err == nil
}
