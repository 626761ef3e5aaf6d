//go:build linux

package wrapper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/oci"
)

const (
	realShim = "containerd-shim-runc-v2"
	// pathPrefix makes the shim find the wrapper when it looks for runc.
	pathPrefix = oci.Dir + "/bin:"
	// shimVariable tells the wrapper where the real shim is.
	shimVariable = "DOCKSHIM_REAL_SHIM"
)

// BecomeRealShim is for a container that names our shim, but has no monitor: one of Docker's other containers, or
// one that an earlier release made. It gets containerd's own shim, with the wrapper in place of runc.
func BecomeRealShim(folder oci.Folder, bundle string, args []string) error {
	shim, err := findRealShim()
	if err != nil {
		return err
	}
	if _, err := folder.Load(); errors.Is(err, fs.ErrNotExist) && slices.Contains(args, "start") {
		// Until dockshim has first run, the shim finds runc itself. It will find the wrapper for a later exec.
		_ = markForeign(bundle) // The wrapper refuses a container that lacks its edits.
	}
	_ = os.Setenv("PATH", pathPrefix+os.Getenv("PATH"))
	_ = os.Setenv(shimVariable, shim)
	return syscall.Exec(shim, append([]string{shim}, args...), os.Environ())
}

// findRealShim looks where containerd does: on its PATH, and then beside itself.
func findRealShim() (string, error) {
	shim, err := exec.LookPath(realShim)
	if err == nil {
		return shim, nil
	}
	if containerd, linkErr := os.Readlink(fmt.Sprintf("/proc/%d/exe", os.Getppid())); linkErr == nil {
		return exec.LookPath(filepath.Join(filepath.Dir(containerd), realShim))
	}
	return "", err
}

// stepAside names the real shim in a bundle. When containerd restarts, it drops each running
// container whose shim program is missing, and ours may have been uninstalled by then.
func stepAside(bundle, shim string) {
	if shim != "" {
		_ = os.WriteFile(filepath.Join(bundle, control.ShimPathFile), []byte(shim), 0o600)
	}
}
