package testnode

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// HoldersDir has a file for each sandbox whose holder is a process, named by its id.
const HoldersDir = "/run/dockshim/holders"

var fullID = regexp.MustCompile(`[0-9a-f]{64}`)

// Holders returns the pid of each holder process by its sandbox's id, as the kernel tells. It is 0 for one that has ended.
func Holders() map[string]int {
	pids := map[string]int{}
	files, _ := os.ReadDir(HoldersDir) // A node with pause containers alone has no such folder.
	for _, file := range files {
		pids[file.Name()] = 0
	}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range processes {
		command, _ := os.ReadFile(dir + "/cmdline") // It may just have ended.
		cgroups, _ := os.ReadFile(dir + "/cgroup")
		id := fullID.FindString(string(cgroups))
		if _, ours := pids[id]; ours && strings.HasPrefix(string(command), "/pause") {
			pids[id], _ = strconv.Atoi(filepath.Base(dir))
		}
	}
	return pids
}

// PID returns the id of the pod's holder, of either kind, as its verbose status gives it.
func (p *Pod) PID(t T) string {
	t.Helper()
	resp, err := p.cri.Runtime.PodSandboxStatus(t.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: p.ID, Verbose: true})
	Must(t, err)
	var info struct{ Pid int }
	Must(t, json.Unmarshal([]byte(resp.GetInfo()["info"]), &info))
	return strconv.Itoa(info.Pid)
}

// WithOwnUsers gives a pod a user namespace whose root is the given id of the node, as hostUsers: false does.
func WithOwnUsers(pod *runtimeapi.PodSandboxConfig, root uint32) *runtimeapi.PodSandboxConfig {
	ids := []*runtimeapi.IDMapping{{HostId: root, Length: 65536}}
	pod.Linux.SecurityContext.NamespaceOptions.UsernsOptions = &runtimeapi.UserNamespace{Mode: runtimeapi.NamespaceMode_POD, Uids: ids, Gids: ids}
	return pod
}
