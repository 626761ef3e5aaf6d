package docker

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/docker/docker/client"
	"github.com/moby/sys/capability"
	"golang.org/x/sys/unix"
)

const lowestOOMScore = -1000

// privileges asks the kernel what the API doesn't tell: the capabilities that the daemon can hand out,
// and the lowest OOM score. That is its own score when it lacks CAP_SYS_RESOURCE, as inside some containers.
func privileges(pid int) (capabilities []string, minOOMScore int64) {
	held, err := capability.NewPid2(pid)
	if err == nil {
		err = held.Load()
	}
	for _, c := range capability.ListKnown() {
		if err != nil || held.Get(capability.BOUNDING, c) {
			capabilities = append(capabilities, "CAP_"+strings.ToUpper(c.String()))
		}
	}
	if err != nil || held.Get(capability.EFFECTIVE, capability.CAP_SYS_RESOURCE) {
		return capabilities, lowestOOMScore
	}
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid))
	minOOMScore, _ = strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return capabilities, minOOMScore
}

// sharesPIDs reports whether a process is in our PID namespace.
func sharesPIDs(pid int) bool {
	ours, _ := os.Readlink("/proc/self/ns/pid")
	theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", pid))
	return err == nil && theirs == ours
}

// listenerPID is dockerd, or the systemd that hands it its socket and its capabilities. It is 0 for one outside
// our PID namespace. Where the socket doesn't tell, this process is the best guide to what the node allows.
func listenerPID(ctx context.Context, api *client.Client) int {
	pid := os.Getpid()
	conn, err := api.Dialer()(ctx)
	if err != nil {
		return pid
	}
	defer conn.Close()
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return pid
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}
