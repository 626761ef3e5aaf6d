package control

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"syscall"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

// relayFile has the pid of the monitor that took a container's stdio without being its parent.
const relayFile = "monitor.pid"

// Alive goes by the name too, as a monitor's pid may have been reused.
func Alive(monitorPID int) bool {
	command, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", monitorPID))
	if err != nil { // Its containers are killed if it is taken for dead, so any other error is no proof.
		return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ESRCH)
	}
	return bytes.HasPrefix(command, []byte(Name+"\x00"))
}

// SaveRelay notes that this process has taken a container's stdio.
func SaveRelay(folder oci.Folder) error {
	return os.WriteFile(folder.Path(relayFile), []byte(strconv.Itoa(os.Getpid())), 0o600)
}

// RelayEnded reports whether a monitor took a container's stdio, and has ended since.
func RelayEnded(folder oci.Folder) bool {
	text, _ := os.ReadFile(folder.Path(relayFile)) // Most containers have no such file.
	pid, err := strconv.Atoi(string(text))
	return err == nil && !Alive(pid)
}
