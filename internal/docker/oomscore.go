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

// minOOMScore is the daemon's own score when it lacks CAP_SYS_RESOURCE, as inside some containers:
// a container that asked for less would fail to start. The API doesn't tell, so we ask the kernel.
func minOOMScore(ctx context.Context, api *client.Client) int64 {
	pid := listenerPID(ctx, api)
	capabilities, err := capability.NewPid2(pid)
	if err != nil || capabilities.Load() != nil || capabilities.Get(capability.EFFECTIVE, capability.CAP_SYS_RESOURCE) {
		return lowestOOMScore
	}
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid))
	score, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return score
}

// listenerPID is dockerd, or the systemd that hands it its socket and its capabilities. Where
// that can't be told, this process is the best guide to what the node allows.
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
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && peer.Pid > 0 {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}
