package runtimecm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/opencontainers/runc/libcontainer/system"
	"github.com/prometheus/procfs"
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

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// readProc returns nothing for a process that has ended.
func readProc(pid int, name string) string {
	data, _ := os.ReadFile(procFile(pid, name))
	return string(data)
}

// program is the name of the file that runs: for a script, its interpreter.
func (p process) program() string {
	exe, _ := os.Readlink(procFile(p.pid, "exe"))
	return filepath.Base(strings.TrimSuffix(exe, " (deleted)"))
}

func (p process) args() []string { return strings.Split(readProc(p.pid, "cmdline"), "\x00") }

func (p process) inOurPIDNamespace() bool {
	return sameFile(procFile(p.pid, "ns/pid"), "/proc/self/ns/pid")
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

func (p process) oomScore() (int, error) {
	return strconv.Atoi(strings.TrimSpace(readProc(p.pid, "oom_score_adj")))
}

func (p process) lowerOOMScore(score int) error {
	if have, err := p.oomScore(); err == nil && have <= score || !p.alive() {
		return nil
	}
	err := os.WriteFile(procFile(p.pid, "oom_score_adj"), []byte(strconv.Itoa(score)), 0)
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
	proc, err := procfs.NewProc(p.pid)
	if err != nil {
		return 0, false
	}
	status, err := proc.NewStatus()
	return status.UIDs[0], err == nil
}

// flagValue finds a flag's last value, in any of the spellings that Go programs take.
func flagValue(args []string, name string) (value string) {
	for i, arg := range args {
		key, inline, hasInline := strings.Cut(arg, "=")
		switch {
		case key != "-"+name && key != "--"+name:
		case hasInline:
			value = inline
		case i+1 < len(args):
			value = args[i+1]
		}
	}
	return value
}
