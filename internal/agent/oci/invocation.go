//go:build linux

package oci

import (
	"encoding/json"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	invocationFile = "launch.json"
	// Umask is what a runtime must inherit. An exec keeps it, and dockerd gives its own containerd 0.
	Umask = 0o022
)

// Invocation is how containerd has a container's runtime run. With it, a process that is not containerd's child can do the same.
type Invocation struct {
	Root    string `json:"root"` // The folder of the runtime's own records.
	Bundle  string `json:"bundle"`
	PIDFile string `json:"pidFile"`
	// The container inherits the rlimits, and its runtime is found on the PATH.
	Rlimits []unix.Rlimit `json:"rlimits"`
	Path    string        `json:"path"`
	// Shim is the path at which containerd found our shim binary, if it ran that.
	Shim string `json:"shim,omitempty"`
	// A shim sends its events to this socket of containerd's, in this namespace.
	Events    string `json:"events,omitempty"`
	Namespace string `json:"namespace,omitempty"`
}

// SaveInvocation adds what this process has inherited from containerd.
func (f Folder) SaveInvocation(i Invocation) error {
	i.Path, i.Rlimits = os.Getenv("PATH"), make([]unix.Rlimit, unix.RLIMIT_RTTIME+1)
	// Go has raised our limit on open files. It puts back the one that we inherited before any exec, even one that fails.
	_ = syscall.Exec("", nil, nil)
	for resource := range i.Rlimits {
		if err := unix.Getrlimit(resource, &i.Rlimits[resource]); err != nil {
			return err
		}
	}
	text, err := json.Marshal(i)
	if err != nil {
		return err
	}
	return os.WriteFile(f.Path(invocationFile), text, 0o600)
}

// LoadInvocation reads that of the latest start.
func (f Folder) LoadInvocation() (i Invocation, err error) {
	text, err := os.ReadFile(f.Path(invocationFile))
	if err == nil {
		err = json.Unmarshal(text, &i)
	}
	return i, err
}

// WasInvoked reports whether a start of the container got as far as our shim binary.
func (f Folder) WasInvoked() bool {
	_, err := os.Stat(f.Path(invocationFile))
	return err == nil
}

// Inherit gives this process what a child of containerd's would have.
func (i Invocation) Inherit() error {
	unix.Umask(Umask)
	for resource := range i.Rlimits {
		if err := unix.Setrlimit(resource, &i.Rlimits[resource]); err != nil {
			return fmt.Errorf("take on containerd's rlimit %d: %w", resource, err)
		}
	}
	return os.Setenv("PATH", i.Path)
}
