// Package control is all that dockshim and a pod's monitor share: the monitor's own calls, and its files.
// Both are stored formats, since a monitor outlives the release that started it.
package control

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

// Name is the one under which the shim binary is a monitor.
const Name = "dockshim-monitor"

// ShimPathFile is where, in a container's bundle, a containerd that restarts looks for its shim's program.
const ShimPathFile = "shim-binary-path"

// The descriptors that a monitor is started with. It serves once its standard input has given a byte.
const (
	ListenerFD = 3 + iota
	HolderFD   // A pidfd.
)

// Home is the folder in which dockshim, the monitors and the runc wrapper meet.
type Home string

// NodeHome is that of a real node.
const NodeHome Home = oci.Dir

// Program is a link to the shim binary.
func (h Home) Program() string { return filepath.Join(string(h), Name) }

// Containers has each container's edits.
func (h Home) Containers() oci.Store { return oci.Store(filepath.Join(string(h), "containers")) }

// Statuses has what the monitors say of their containers.
func (h Home) Statuses() Statuses { return Statuses(filepath.Join(string(h), "status")) }

// Sockets is a folder that only root can enter.
func (h Home) Sockets() string { return filepath.Join(string(h), "monitors") }

// Socket is where a pod's monitor listens. Half of the id keeps the path within a socket's 107 bytes.
func (h Home) Socket(podID string) string {
	return filepath.Join(h.Sockets(), podID[:min(len(podID), 32)]+".sock")
}

// FilesBySocket lists each monitor's socket with its fifos and terminals' sockets, whose names begin with its own.
func (h Home) FilesBySocket() map[string][]string {
	files := map[string][]string{}
	entries, _ := os.ReadDir(h.Sockets()) // A node without monitors has no such folder.
	for _, entry := range entries {
		if podID, _, found := strings.Cut(entry.Name(), ".sock"); found {
			files[h.Socket(podID)] = append(files[h.Socket(podID)], filepath.Join(h.Sockets(), entry.Name()))
		}
	}
	return files
}

// Counters is the file in which all monitors count what they log.
func (h Home) Counters() string { return filepath.Join(h.Sockets(), "counters") }

// Notes is the standard error of all monitors. dockshim passes it on to its own log.
func (h Home) Notes() string { return filepath.Join(h.Sockets(), "notes") }
