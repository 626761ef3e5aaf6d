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

	"github.com/dockshim/dockshim/internal/agent/oci"
)

const (
	realShim = "containerd-shim-runc-v2"
	// pathPrefix makes the shim find the wrapper when it looks for runc.
	pathPrefix = oci.Dir + "/bin:"
	// shimVariable tells the wrapper where the real shim is.
	shimVariable = "DOCKSHIM_REAL_SHIM"
	// killedReply is what the real shim answers to a clean-up: a DeleteResponse whose exit status is 137.
	killedReply = "\x10\x89\x01"
)

// Front is the role of the program when containerd runs it as a shim. It becomes containerd's own
// shim, with the wrapper in place of runc, unless there is nothing for that to do.
func Front(store oci.Store, args []string) error {
	// containerd runs it in the container's bundle, which is named by the id.
	bundle, _ := os.Getwd()
	folder := store.Folder(filepath.Base(bundle))
	// After each shim's end, containerd has its program clean up in case it crashed. Docker reports the exit only after that.
	if args[len(args)-1] == "delete" && wasDeleted(folder) {
		_, err := os.Stdout.WriteString(killedReply)
		return err
	}
	shim, err := findRealShim()
	if err != nil {
		return err
	}
	if slices.Contains(args, "start") {
		if err := prepareShim(folder, bundle); err != nil {
			return err
		}
	}
	_ = os.Setenv("PATH", pathPrefix+os.Getenv("PATH"))
	_ = os.Setenv(shimVariable, shim)
	return syscall.Exec(shim, append([]string{shim}, args...), os.Environ())
}

// prepareShim leaves it to the wrapper to refuse a container that lacks its edits.
func prepareShim(folder oci.Folder, bundle string) error {
	e, err := folder.Load()
	if errors.Is(err, fs.ErrNotExist) {
		// Until dockshim has first run, the shim finds runc itself. It will find the wrapper for a later exec.
		_ = markForeign(bundle)
	}
	if err != nil || e.ShimGroup == "" {
		return nil
	}
	return e.EditShimGroup(bundle)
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
		_ = os.WriteFile(filepath.Join(bundle, "shim-binary-path"), []byte(shim), 0o600)
	}
}
