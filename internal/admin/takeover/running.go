package takeover

import (
	"cmp"
	"debug/buildinfo"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/host/proc"
)

const (
	program               = "cri-dockerd"
	k3sSocket             = "/run/k3s/cri-dockerd/cri-dockerd.sock"
	defaultDockerEndpoint = "unix:///var/run/docker.sock"
)

// CheckStopped fails if a cri-dockerd runs on the Docker at an endpoint. It gives one that is ending a moment.
// The error says what to do.
func CheckStopped(dockerEndpoint string) error {
	var pid int
	if calls.WaitForRelease(func() bool {
		pid = Running(dockerEndpoint)
		return pid != 0
	}) {
		return fmt.Errorf("cri-dockerd is running on the same Docker, as process %d: dockshim setup replaces it; "+
			"or stop it first, as with systemctl disable --now cri-docker.socket cri-docker.service", pid)
	}
	return CheckK3s()
}

// CheckK3s fails while k3s runs the cri-dockerd that is built into it.
func CheckK3s() error {
	conn, err := net.DialTimeout("unix", k3sSocket, time.Second)
	if err != nil {
		return nil
	}
	_ = conn.Close()
	return errors.New("k3s is running its own cri-dockerd: stop k3s first, and give it --container-runtime-endpoint in place of --docker")
}

// Running returns the pid of a cri-dockerd on the Docker at an endpoint, or 0.
// It looks at processes, since a call to cri-dockerd's socket would have systemd start it.
func Running(dockerEndpoint string) int {
	for _, pid := range proc.Named(program) {
		if isCRIDockerd(pid) && usesDocker(pid, dockerEndpoint) {
			return pid
		}
	}
	return 0
}

// isCRIDockerd passes over dockshim under that name, a script that starts it, and what any user could run to keep it down.
func isCRIDockerd(pid int) bool {
	return strings.HasPrefix(proc.Program(pid), program) && proc.OwnedByRoot(pid) && !IsDockshim(proc.Path(pid, "exe"))
}

// IsDockshim reports whether a program is some release of this one.
func IsDockshim(path string) bool {
	theirs, err := buildinfo.ReadFile(path)
	ours, known := debug.ReadBuildInfo()
	return err == nil && known && theirs.Path == ours.Path
}

// usesDocker goes by what the process's endpoint leads to, as a node in a container has another Docker at the same path.
func usesDocker(pid int, ours string) bool {
	theirs := cmp.Or(proc.ArgsOf(pid).Flag("docker-endpoint"), defaultDockerEndpoint)
	socket, isLocal := strings.CutPrefix(theirs, "unix://")
	if !isLocal {
		return theirs == ours && proc.SameFile(proc.Path(pid, "ns/net"), "/proc/self/ns/net") && proc.SameFile(proc.Path(pid, "root"), "/")
	}
	socket, ours = proc.Resolve(pid, socket), strings.TrimPrefix(ours, "unix://")
	// While Docker is stopped, only its socket's folder exists.
	return proc.SameFile(socket, ours) || filepath.Base(socket) == filepath.Base(ours) && proc.SameFile(filepath.Dir(socket), filepath.Dir(ours))
}
