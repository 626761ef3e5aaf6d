package trial

import (
	"os"
	"path/filepath"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/stub"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
)

// programs are the files by which a container reaches its monitor, each with what was there at the trial, or nil.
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

// programsOf takes the folder of a trial's container. containerd looks for our shim on its PATH, and then beside itself.
func programsOf(folder oci.Folder) programs {
	paths := []string{wrapper.Path}
	if how, _ := folder.LoadInvocation(); how.Shim != "" {
		paths = append(paths, how.Shim)
		for _, dir := range filepath.SplitList(how.Path) {
			paths = append(paths, filepath.Join(dir, stub.Program))
		}
	}
	return statPrograms(paths...)
}
