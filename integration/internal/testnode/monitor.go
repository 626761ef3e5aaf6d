package testnode

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// The monitors' folders.
const (
	MonitorsDir = "/run/dockshim/hook/monitors"
	StatusDir   = "/run/dockshim/hook/status"
)

// MonitorSocket is where a pod's monitor listens.
func MonitorSocket(podID string) string { return MonitorsDir + "/" + podID[:32] + ".sock" }

// Monitors returns the pid of each running monitor by its sandbox's id.
func Monitors() map[string]int {
	pids := map[string]int{}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range processes {
		command, _ := os.ReadFile(dir + "/cmdline") // It may just have ended.
		if strings.HasPrefix(string(command), "dockshim-monitor\x00") {
			pids[fullID.FindString(string(command))], _ = strconv.Atoi(filepath.Base(dir))
		}
	}
	return pids
}

// Monitor returns the pid of the pod's, and ends the test if it has none.
func (p *Pod) Monitor(t T) int {
	t.Helper()
	pid := Monitors()[p.ID]
	if pid == 0 {
		t.Fatalf("sandbox %s has no monitor", p.ID)
	}
	return pid
}

// MonitorsAreParents is false on a Docker that can't name a shim, and where pods do without monitors.
func (n *Node) MonitorsAreParents() bool { return n.Dockerd.NamesShims && !UsesPlain() }

// LetScriptBegin waits until a new container's script first waits for something, or has long been busy. Under a
// monitor, a start and a stop are so quick that the shell could miss its first line, which may set a trap.
func LetScriptBegin(id string) {
	var status struct{ PID int }
	text, _ := os.ReadFile(filepath.Join(StatusDir, id)) // Without a monitor there is none.
	if json.NewDecoder(bytes.NewReader(text)).Decode(&status) != nil {
		return
	}
	for end := time.Now().Add(Timeout / 60); time.Now().Before(end); time.Sleep(2 * time.Millisecond) {
		stat, err := os.ReadFile(fmt.Sprint("/proc/", status.PID, "/stat"))
		if err != nil || bytes.Contains(stat, []byte(") S ")) && !bytes.Contains(stat, []byte("(runc:")) {
			return
		}
	}
}
