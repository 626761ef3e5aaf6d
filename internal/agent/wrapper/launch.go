//go:build linux

package wrapper

import (
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const launchFile = "launch.json"

// launch is how a shim had runc create a container. With it, we can ask runc about that container ourselves.
type launch struct {
	Root    string `json:"root"` // The folder of runc's own records.
	Bundle  string `json:"bundle"`
	PIDFile string `json:"pidFile"`
	// The container has inherited the rlimits, and its runtime was found on the PATH.
	Rlimits []unix.Rlimit `json:"rlimits"`
	Path    string        `json:"path"`
}

func (c *call) saveLaunch() error {
	l := launch{Root: c.flags["--root"], Bundle: c.flags["--bundle"], PIDFile: c.flags["--pid-file"], Path: os.Getenv("PATH")}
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
	return os.WriteFile(containerPath(c.id, launchFile), text, 0o600)
}

func loadLaunch(id string) (l launch, err error) {
	text, err := os.ReadFile(containerPath(id, launchFile))
	if err == nil {
		err = json.Unmarshal(text, &l)
	}
	return l, err
}

// WasCalled reports whether a start of the container got as far as the wrapper.
func WasCalled(id string) bool {
	_, err := os.Stat(containerPath(id, launchFile))
	return err == nil
}

// wasDeleted reports whether a shim has had runc delete the container, and runc has done so.
func wasDeleted(id string) bool {
	l, err := loadLaunch(id)
	_, askedErr := os.Stat(containerPath(id, deletedFile))
	_, recordErr := os.Stat(filepath.Join(l.Root, id))
	return err == nil && askedErr == nil && l.Root != "" && os.IsNotExist(recordErr)
}
