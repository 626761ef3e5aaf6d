package trial

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/dockshim/dockshim/internal/agent/stub"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/host/proc"
)

// programs are the files by which a container reaches the wrapper, each with what was there at the trial, or nil.
// Comparing them takes microseconds, where a trial takes a container.
type programs map[string]os.FileInfo

func statPrograms(paths ...string) programs {
	found := programs{}
	for _, path := range paths {
		found[path], _ = os.Stat(path)
	}
	return found
}

func (p programs) changed() bool {
	for path, then := range p {
		now, _ := os.Stat(path)
		if then == nil && now == nil {
			continue
		}
		if !os.SameFile(then, now) || then.Mode() != now.Mode() || !then.ModTime().Equal(now.ModTime()) {
			return true
		}
	}
	return false
}

// programsOf takes the process of a trial's container. Its shim has containerd's PATH, and is most often in
// containerd's folder. Those are the places where containerd looks for our shim.
func programsOf(dockerRuntime string, pid int) programs {
	paths := []string{wrapper.Path}
	if dockerRuntime == wrapper.ShimRuntime {
		for _, folder := range shimFolders(pid) {
			paths = append(paths, filepath.Join(folder, stub.Program))
		}
	}
	return statPrograms(paths...)
}

func shimFolders(pid int) []string {
	shim, err := procfs.NewProc(proc.Parent(pid))
	if err != nil {
		return nil // The container has ended, and fails its trial.
	}
	program, _ := shim.Executable()
	environment, _ := shim.Environ()
	folders := []string{filepath.Dir(program)}
	for _, variable := range environment {
		if path, found := strings.CutPrefix(variable, "PATH="); found {
			folders = append(folders, filepath.SplitList(path)...)
		}
	}
	return folders
}
