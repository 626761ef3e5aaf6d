package docker

import (
	"context"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/docker/docker/client"
	"github.com/moby/sys/capability"
	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/host/proc"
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
	minOOMScore, _ = strconv.ParseInt(strings.TrimSpace(proc.Read(pid, "oom_score_adj")), 10, 64)
	return capabilities, minOOMScore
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
