package docker

import (
	"context"
	"errors"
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
	conn, err := api.Dialer()(ctx)
	if err != nil {
		return os.Getpid()
	}
	defer conn.Close()
	pid, err := peerPID(conn)
	if err != nil {
		return os.Getpid()
	}
	return pid
}

// peerPID is the process that made the socket at the other end.
func peerPID(conn net.Conn) (pid int, _ error) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		var peer *unix.Ucred
		if peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid = int(peer.Pid)
		}
	})
	return pid, errors.Join(controlErr, err)
}
