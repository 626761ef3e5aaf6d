package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// Status is what a monitor knows of a container's latest run. Times are in nanoseconds since the epoch.
type Status struct {
	MonitorPID int   `json:"monitorPID"`
	PID        int   `json:"pid"`
	StartedAt  int64 `json:"startedAt"`
	// SandboxID is the pod's, if the PID is that of its gVisor sandbox.
	SandboxID string `json:"sandboxID,omitempty"`

	FinishedAt int64 `json:"finishedAt,omitempty"`
	ExitCode   int32 `json:"exitCode,omitempty"`
	OOMKilled  bool  `json:"oomKilled,omitempty"`
	// ExitLost means that the monitor was killed, and that nobody knows the exit code. dockshim writes it.
	ExitLost bool `json:"exitLost,omitempty"`
}

// Ended is false while the container runs.
func (s Status) Ended() bool { return s.FinishedAt != 0 }

// Statuses is a folder with a file for each container that a monitor has started.
//
// A file has a line of JSON for the start, and one for the exit. The second fits in the page that the first
// took, so an exit is saved even if the file system has filled up meanwhile.
type Statuses string

func (s Statuses) path(id string) string { return filepath.Join(string(s), id) }

// Begin replaces, in one step, what an earlier run may have left.
func (s Statuses) Begin(id string, status Status) error {
	next := s.path("." + id)
	if err := s.write(next, os.O_TRUNC, status); err != nil {
		return errors.Join(err, os.RemoveAll(next))
	}
	return os.Rename(next, s.path(id))
}

// Add makes the file again if someone has cleaned it away.
func (s Statuses) Add(id string, status Status) error {
	return s.write(s.path(id), os.O_APPEND, status)
}

func (s Statuses) write(path string, how int, status Status) error {
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|how, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(status), file.Close())
}

// Load returns the last whole line, if there is one.
func (s Statuses) Load(id string) (last Status, found bool) {
	text, _ := os.ReadFile(s.path(id)) // Most often, an error means that no monitor has started the container.
	for line := range bytes.Lines(text) {
		var status Status
		if json.Unmarshal(line, &status) == nil && status.PID > 0 {
			last, found = status, true
		}
	}
	return last, found
}

// Remove succeeds too if there is no such file.
func (s Statuses) Remove(id string) error {
	return errors.Join(os.RemoveAll(s.path(id)), os.RemoveAll(s.path("."+id)))
}

// IDs lists the containers, even one whose monitor was killed in Begin.
func (s Statuses) IDs() (ids []string) {
	entries, _ := os.ReadDir(string(s)) // A node without monitors has no such folder.
	for _, entry := range entries {
		ids = append(ids, strings.TrimPrefix(entry.Name(), "."))
	}
	return ids
}
