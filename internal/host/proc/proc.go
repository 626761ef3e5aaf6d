// Package proc reads what /proc tells of other programs, and kills families of them. A process that has ended gives empty answers.
package proc

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/prometheus/procfs"
)

// Path is that of a file in a process's folder.
func Path(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// Read returns the text of such a file.
func Read(pid int, name string) string {
	data, _ := os.ReadFile(Path(pid, name))
	return string(data)
}

// All lists the machine's processes.
func All() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Named lists the processes whose name has this part. Any process can take any name.
func Named(part string) []int {
	return slices.DeleteFunc(All(), func(pid int) bool { return !strings.Contains(Read(pid, "comm"), part) })
}

// Program is the name of the file that a process runs: for a script, its interpreter.
func Program(pid int) string {
	exe, _ := os.Readlink(Path(pid, "exe"))
	return filepath.Base(strings.TrimSuffix(exe, " (deleted)"))
}

// Parent returns 0 for a process that has ended.
func Parent(pid int) (parent int) {
	_, field, _ := strings.Cut(Read(pid, "status"), "\nPPid:")
	_, _ = fmt.Sscan(field, &parent)
	return parent
}

// Environ returns the variables that a process began with, each as NAME=VALUE.
func Environ(pid int) []string {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return nil
	}
	variables, _ := process.Environ()
	return variables
}

// OwnedByRoot reports whether a process runs as root.
func OwnedByRoot(pid int) bool {
	var stat syscall.Stat_t
	return syscall.Stat(Path(pid, ""), &stat) == nil && stat.Uid == 0
}

// Resolve turns a path as a process sees it into one that we can open.
func Resolve(pid int, path string) string {
	if !filepath.IsAbs(path) {
		cwd, _ := os.Readlink(Path(pid, "cwd"))
		path = filepath.Join(cwd, path)
	}
	resolved, _ := securejoin.SecureJoin(Path(pid, "root"), path) // Empty, so no file, on failure.
	return resolved
}

// SameFile reports whether two paths lead to one file, or to one namespace.
func SameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// Args are a command line.
type Args []string

// ArgsOf returns a process's command line.
func ArgsOf(pid int) Args {
	return strings.Split(strings.TrimSuffix(Read(pid, "cmdline"), "\x00"), "\x00")
}

// Has reports whether a flag is given, with a value or without.
func (args Args) Has(name string) bool {
	return slices.ContainsFunc(args, func(arg string) bool {
		key, _, _ := strings.Cut(arg, "=")
		return spells(key, name)
	})
}

// Flag finds a flag's last value, in any of the spellings that Go programs take.
func (args Args) Flag(name string) (value string) {
	for i, arg := range args {
		key, inline, hasInline := strings.Cut(arg, "=")
		switch {
		case !spells(key, name):
		case hasInline:
			value = inline
		case i+1 < len(args):
			value = args[i+1]
		}
	}
	return value
}

func spells(key, flag string) bool { return key == "-"+flag || key == "--"+flag }
