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

func allPIDs() []int {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// procStatus is what we need of /proc/PID/status.
type procStatus struct {
	name   string // cut to 15 bytes
	parent int
	uid    string // the real one
}

func statusOf(pid int) procStatus { return parseStatus(readProc(pid, "status")) }

// parseStatus can trust the line breaks: the kernel escapes those in a name.
func parseStatus(text string) (status procStatus) {
	for line := range strings.SplitSeq(text, "\n") {
		switch key, value, _ := strings.Cut(line, ":\t"); key {
		case "Name":
			status.name = value
		case "PPid":
			status.parent, _ = strconv.Atoi(value)
		case "Uid":
			status.uid, _, _ = strings.Cut(value, "\t")
			return status
		}
	}
	return status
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
