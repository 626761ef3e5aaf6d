//go:build linux

package wrapper

import (
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

const invocationFile = "launch.json"

// runcInvocation is how a shim had runc create a container. With it, we can ask runc about that container ourselves.
type runcInvocation struct {
	Root    string `json:"root"` // The folder of runc's own records.
	Bundle  string `json:"bundle"`
	PIDFile string `json:"pidFile"`
	// The container has inherited the rlimits, and its runtime was found on the PATH.
	Rlimits []unix.Rlimit `json:"rlimits"`
	Path    string        `json:"path"`
}

func (c *call) saveInvocation(folder oci.Folder) error {
	l := runcInvocation{Root: c.flags["--root"], Bundle: c.flags["--bundle"], PIDFile: c.flags["--pid-file"], Path: os.Getenv("PATH")}
	// Go has raised our limit on open files. It puts back the one that we inherited before any exec, even one that fails.
	_ = syscall.Exec("", nil, nil)
	l.Rlimits = make([]unix.Rlimit, unix.RLIMIT_RTTIME+1)
	for resource := range l.Rlimits {
		if err := unix.Getrlimit(resource, &l.Rlimits[resource]); err != nil {
			return err
		}
	}
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	return os.WriteFile(folder.Path(invocationFile), text, 0o600)
}

func loadInvocation(folder oci.Folder) (l runcInvocation, err error) {
	text, err := os.ReadFile(folder.Path(invocationFile))
	if err == nil {
		err = json.Unmarshal(text, &l)
	}
	return l, err
}

// WasCalled reports whether a start of the container got as far as the wrapper.
func WasCalled(folder oci.Folder) bool {
	_, err := os.Stat(folder.Path(invocationFile))
	return err == nil
}

// wasDeleted reports whether a shim has had runc delete the container, and runc has done so.
func wasDeleted(folder oci.Folder) bool {
	l, err := loadInvocation(folder)
	_, askedErr := os.Stat(folder.Path(deletedFile))
	_, recordErr := os.Stat(filepath.Join(l.Root, folder.ID()))
	return err == nil && askedErr == nil && l.Root != "" && os.IsNotExist(recordErr)
}
