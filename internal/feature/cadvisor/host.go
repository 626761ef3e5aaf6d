package cadvisor

import (
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/stub"
)

// UsualSocket is where the kubelet's cAdvisor looks for containerd.
const UsualSocket = "/run/containerd/containerd.sock"

// FindProgram returns the shim binary that is installed beside this one, or else on PATH. Without it, this one stands in.
func FindProgram() (path string, standsIn bool, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", false, err
	}
	if small, err := exec.LookPath(filepath.Join(filepath.Dir(self), stub.Program)); err == nil {
		return small, false, nil
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if small, err := exec.LookPath(filepath.Join(dir, stub.Program)); err == nil && filepath.IsAbs(dir) && isRoots(dir) && isRoots(small) {
			return small, false, nil
		}
	}
	return self, true, nil
}

// isRoots reports whether root owns a file, and has not let everyone write it. The shim binary is run as root.
func isRoots(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Uid == 0 && stat.Mode&unix.S_IWOTH == 0
}
